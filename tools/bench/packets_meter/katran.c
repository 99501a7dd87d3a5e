#include "katran.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <netinet/in.h>
#include <sched.h>

/* Facts of Katran's interface. The indexes in `stats` count from past the last service. */
enum { RING_SLOTS = 65537, FLAG_NO_FLOW_TABLE = 2, STATS_FLOW_TABLE = 0, STATS_NEW_FLOWS = 2 };
enum { FLOW_KEY_BYTES = 40, FLOW_VALUE_BYTES = 16 };

struct vip_key {
	uint8_t address[16];
	uint16_t port;
	uint8_t protocol, padding;
};

struct vip_value {
	uint32_t flags, number;
};

struct counter_pair {
	uint64_t first, second;
};

static struct bpf_map *map_named(const struct katran *katran, const char *name)
{
	struct bpf_map *map = bpf_object__find_map_by_name(katran->object, name);

	if (!map)
		errx(1, "the Katran object has no map \"%s\"", name);
	return map;
}

static uint32_t capacity(const struct katran *katran, const char *name)
{
	return bpf_map__max_entries(map_named(katran, name));
}

static void store(const struct katran *katran, const char *name, const void *key, const void *value)
{
	if (bpf_map_update_elem(bpf_map__fd(map_named(katran, name)), key, value, BPF_ANY))
		err(1, "cannot write Katran's map \"%s\"", name);
}

void katran_use_flow_table(const struct katran *katran, bool use)
{
	for (uint32_t number = 0; number < katran->population.targets; number++) {
		struct vip_key key = {
			.port = htons(katran->population.first_port),
			.protocol = katran->traffic.udp ? IPPROTO_UDP : IPPROTO_TCP,
		};
		size_t size;
		const void *address = address_wire(&katran->traffic.target, &size);

		memcpy(key.address, address, size);
		put_word(key.address, size - 4, htonl(katran->population.first_target + number));
		store(katran, "vip_map", &key,
		      &(struct vip_value){ use ? 0 : FLAG_NO_FLOW_TABLE, number });
	}
}

/* Which backend has which slot makes no difference to the time of a lookup. */
static void fill_rings(const struct katran *katran)
{
	uint32_t count = RING_SLOTS * katran->population.targets;
	g_autofree uint32_t *slots = g_new(uint32_t, count);
	g_autofree uint32_t *owners = g_new(uint32_t, count);

	for (uint32_t slot = 0; slot < count; slot++) {
		slots[slot] = slot;
		owners[slot] = 1 + below(scatter(slot), katran->backends);
	}
	if (bpf_map_update_batch(bpf_map__fd(map_named(katran, "ch_rings")), slots, owners, &count,
				 nullptr))
		err(1, "cannot fill Katran's rings");
}

void katran_add_flow_table(const struct katran *katran, uint32_t room)
{
	int table = bpf_map_create(BPF_MAP_TYPE_LRU_HASH, "katran_flows", FLOW_KEY_BYTES,
				   FLOW_VALUE_BYTES, room, nullptr);

	if (table < 0)
		err(1, "cannot make Katran's flow table");
	store(katran, "lru_mapping", &(int){ sched_getcpu() }, &table);
}

struct katran katran_load(const char *path, const struct traffic *traffic,
			  const struct population *population, uint32_t backends, uint32_t room)
{
	struct katran katran = { .object = bpf_object__open(path),
				 .traffic = *traffic,
				 .population = *population };

	if (!katran.object || bpf_object__load(katran.object))
		err(1, "cannot load %s", path);

	struct bpf_program *entry =
		bpf_object__find_program_by_name(katran.object, "balancer_ingress");

	if (!entry)
		errx(1, "%s has no program balancer_ingress", path);
	katran.program = bpf_program__fd(entry);
	katran.population.ports = 1;
	katran.population.targets = MIN(population->targets, capacity(&katran, "vip_map"));
	/* Backend 0 means none. */
	katran.backends = MIN(backends, capacity(&katran, "reals") - 1);
	for (uint32_t number = 1; number <= katran.backends; number++)
		store(&katran, "reals", &number, (uint32_t[5]){ htonl(0xc6120000 + number) });
	store(&katran, "ctl_array", &(int){ 0 }, (uint8_t[8]){ 2, 0, 0, 0, 0, 1 });
	fill_rings(&katran);
	katran_add_flow_table(&katran, room);
	katran_use_flow_table(&katran, true);
	return katran;
}

void katran_calm(const struct katran *katran)
{
	uint32_t index = capacity(katran, "vip_map") + STATS_NEW_FLOWS;
	g_autofree struct counter_pair *zeros =
		g_new0(struct counter_pair, libbpf_num_possible_cpus());

	store(katran, "stats", &index, zeros);
}

uint64_t katran_misses(const struct katran *katran)
{
	uint32_t index = capacity(katran, "vip_map") + STATS_FLOW_TABLE;
	g_autofree struct counter_pair *by_cpu =
		g_new0(struct counter_pair, libbpf_num_possible_cpus());

	if (bpf_map_lookup_elem(bpf_map__fd(map_named(katran, "stats")), &index, by_cpu))
		err(1, "cannot read Katran's counters");
	return by_cpu[sched_getcpu()].second;
}
