#include "dataplane/upgrade.h"

#include <bpf/bpf.h>
#include <unistd.h>

#include "compile/source_filter.h"
#include "dataplane/attach.h"
#include "dataplane/counters.h"
#include "dataplane/flows.h"
#include "dataplane/store.h"

/* The released layout. What is given as bytes is the same today, and is copied as it is. */
struct released_table {
	struct table_array array; /* its only one; none if it has no buckets */
	__u64 seed;
};

enum { RELEASED_HAS_ALLOW = 1 << 3 }; /* in a rule's flags */

struct released_rule {
	struct ring_place ring, motion, other;
	__u8 forward, steer, flags, pad;
	__u16 service, port;
	__u32 timeout;
	__u16 first_range, range_count; /* of `allow` */
	__u64 pool;
};

struct released_root {
	__u32 listener_mask, source_count;
	struct released_table tracked;
	__u32 rule_count, backend_count, near_count, pad[5];
	struct released_rule rules[16384];
	__u8 listeners[2097152], backends[4194304], paths[131072], near[1048640];
	__u8 interfaces[1024], macs[2048], ranges[262144];
	__u64 allowed[32768][2][2]; /* each prefix's first and last address, low half first */
	__u8 services[65536];
	struct {
		struct released_table table;
		__u32 port_count;
		__u8 source_count[2], pad[2], source_choices[128], sources[4096], ports[131072];
	} nat;
};
static_assert(sizeof(struct released_root) == 10165536, "as released");

struct released_cpu {
	__u8 scratch[296];
	__u64 drops[32], events[32];
	__u8 more_scratch[4504];
	struct traffic counters[2 * 8192 + 131072]; /* numbered as today's are */
};
static_assert(sizeof(struct released_cpu) == 2364608, "as released");

struct released_shared {
	__u64 instance, version;
	__u32 fragmenting_until, last_untracked;
	__u8 tracing[56], cursors[16384];
};

#define COPY(to, from, member)                                                                     \
	do {                                                                                       \
		static_assert(sizeof((to)->member) == sizeof((from)->member), "convert " #member); \
		memcpy(&(to)->member, &(from)->member, sizeof((to)->member));                      \
	} while (0)

/* The old program's maps. */
typedef struct released {
	int roots, tables;
	struct mapping shared, cpus, root;
} released;

static void released_close(struct released *old)
{
	close(old->roots);
	close(old->tables);
	mapping_close(&old->shared);
	mapping_close(&old->cpus);
	mapping_close(&old->root);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(released, released_close)

static bool share_map(struct dataplane *dataplane, int program, enum map_id map, GError **error)
{
	close(dataplane->maps[map]);
	dataplane->maps[map] = attach_find_map(program, map_names[map]);
	return dataplane->maps[map] >= 0 ||
	       fail(error, "cannot open the attached program's map \"%s\"", map_names[map]);
}

static bool share_table(struct dataplane *dataplane, const struct released *old,
			enum table_kind kind, struct root *root, GError **error)
{
	const struct released_root *old_root = old->root.memory;
	struct released_table from = kind == TABLE_NAT ? old_root->nat.table : old_root->tracked;
	uint32_t slot = table_first_slot(kind);
	struct mapping *array = &dataplane->table_arrays[slot];

	if (!from.array.buckets)
		return true;
	if (!mapping_open_inner(array, old->tables, from.array.slot, error))
		return false;
	from.array.slot = slot;
	*(kind == TABLE_NAT ? &root->nat.table : &root->tracked) =
		(struct table_place){ from.seed, 1, from.array.flows, { from.array } };
	return mapping_install(array, dataplane->maps[MAP_TABLES], slot, error);
}

/* It takes the slow path until the controller has published a root of its own. */
static struct rule convert_rule(const struct released_rule *old)
{
	return (struct rule){ .ring = old->ring,
			      .motion = old->motion,
			      .other = old->other,
			      .forward = old->forward,
			      .steer = old->steer,
			      .flags = old->flags & (RULE_SAMPLE | RULE_ONE_REPLY),
			      .service = old->service,
			      .port = old->port,
			      .timeout = old->timeout,
			      .pool = old->pool };
}

static void copy_root(struct root *root, const struct released_root *old)
{
	COPY(root, old, listener_mask);
	COPY(root, old, source_count);
	COPY(root, old, rule_count);
	COPY(root, old, backend_count);
	COPY(root, old, near_count);
	for (uint32_t i = 0; i < old->rule_count; i++)
		root->rules[i] = convert_rule(&old->rules[i]);
	COPY(root, old, listeners);
	COPY(root, old, backends);
	COPY(root, old, paths);
	COPY(root, old, near);
	COPY(root, old, interfaces);
	COPY(root, old, macs);
	COPY(root, old, ranges);
	COPY(root, old, services);
	COPY(root, old, nat.port_count);
	COPY(root, old, nat.source_count);
	COPY(root, old, nat.source_choices);
	COPY(root, old, nat.sources);
	memcpy(root->nat_ports, old->nat.ports, sizeof(root->nat_ports));
}

static struct source_filter *convert_allow(const struct released_root *old,
					   const struct released_rule *rule)
{
	uint32_t count = MAX(rule->range_count, 1);
	struct prefix *prefixes = g_new0(struct prefix, count);

	for (uint32_t i = 0; i < rule->range_count; i++) {
		const __u64 *first = old->allowed[rule->first_range + i][0];
		const __u64 *last = old->allowed[rule->first_range + i][1];

		prefixes[i] = (struct prefix){ { .halves = { GUINT64_TO_BE(first[1]),
							     GUINT64_TO_BE(first[0]) } },
					       128 - __builtin_popcountll(first[0] ^ last[0]) -
						       __builtin_popcountll(first[1] ^ last[1]) };
	}

	g_auto(PrefixList) allow = prefix_list_take(prefixes, count);

	/* A rule with no range admits nobody, as does an IPv4 filter that allows only ::/0. */
	return source_filter_new(&allow, &(struct prefix_list){ 0 },
				 rule->range_count && address_is_ipv6(&allow.items->address));
}

/* The release kept `allow` as sorted ranges. Rules with equal lists name the same ones. */
static bool convert_filters(struct dataplane *dataplane, struct root *root,
			    const struct released_root *old, GError **error)
{
	g_autoptr(GHashTable) by_ranges = g_hash_table_new_full(
		nullptr, nullptr, nullptr, (GDestroyNotify)source_filter_unref);
	g_autofree struct source_filter **filters = g_new0(struct source_filter *, old->rule_count);
	struct store *store = store_new(dataplane);

	for (uint32_t i = 0; i < old->rule_count; i++) {
		const struct released_rule *rule = &old->rules[i];
		void *key = GUINT_TO_POINTER((uint32_t)rule->first_range << 16 | rule->range_count);

		if (!(rule->flags & RELEASED_HAS_ALLOW))
			continue;
		root->rules[i].inspects = INSPECT_SOURCE;
		if (!g_hash_table_contains(by_ranges, key))
			g_hash_table_insert(by_ranges, key, convert_allow(old, rule));
		store_want_filter(store, filters[i] = g_hash_table_lookup(by_ranges, key));
	}

	bool done = store_lay_out(store, root, error);

	for (uint32_t i = 0; done && i < old->rule_count; i++)
		if (filters[i])
			root->rules[i].filter = store_filter(store, filters[i]);
	store_free(store);
	return done;
}

/* Into a map of our own, since any command converts the root, and may add an arena for that. */
static bool share_arenas(struct dataplane *dataplane, int program, GError **error)
{
	auto_close int arenas = attach_find_map(program, map_names[MAP_ARENAS]);

	for (uint32_t slot = 1; slot < ARENA_SLOTS; slot++) {
		uint32_t id = inner_map_id(arenas, slot);
		auto_close int arena = id ? bpf_map_get_fd_by_id(id) : -1;

		if (arena >= 0 && !mapping_install(&(struct mapping){ arena },
						   dataplane->maps[MAP_ARENAS], slot, error))
			return false;
	}
	return true;
}

static void copy_counter(struct dataplane *dataplane, const struct released_cpu *cpus,
			 uint32_t counter)
{
	struct traffic total = { 0 };

	for (uint32_t cpu = 0; cpu < dataplane->cpu_count; cpu++) {
		total.packets += cpus[cpu].counters[counter].packets;
		total.bytes += cpus[cpu].counters[counter].bytes;
	}
	counter_set(dataplane, counter, total);
}

/* What the old program counts from now until it is replaced is lost. */
static void copy_counters(struct dataplane *dataplane, const struct root *root,
			  const struct released_cpu *cpus)
{
	for (uint32_t cpu = 0; cpu < dataplane->cpu_count; cpu++) {
		COPY(&dataplane->cpus[cpu], &cpus[cpu], drops);
		COPY(&dataplane->cpus[cpu], &cpus[cpu], events);
	}
	for (uint32_t service = 0; service < SERVICE_SLOTS; service++) {
		if (!root->services[service])
			continue;
		copy_counter(dataplane, cpus, SERVICE_COUNTER(service, REQUESTS));
		copy_counter(dataplane, cpus, SERVICE_COUNTER(service, REPLIES));
	}
	for (uint32_t backend = 0; backend < root->backend_count; backend++)
		copy_counter(dataplane, cpus, BACKEND_COUNTER(backend));
}

static bool convert_root(struct dataplane *dataplane, struct released *old, GError **error)
{
	struct root *root = dataplane_spare(dataplane, error);

	if (!root || !mapping_open_inner(&old->root, old->roots, 0, error))
		return false;
	copy_root(root, old->root.memory);
	if (!convert_filters(dataplane, root, old->root.memory, error) ||
	    !share_table(dataplane, old, TABLE_TRACKED, root, error) ||
	    !share_table(dataplane, old, TABLE_NAT, root, error) ||
	    !counters_reserve(dataplane, root, error))
		return false;
	copy_counters(dataplane, root, old->cpus.memory);
	return dataplane_swap(dataplane, error);
}

struct dataplane *dataplane_upgrade(int program, GError **error)
{
	g_auto(released) old = { attach_find_map(program, map_names[MAP_ROOTS]),
				 attach_find_map(program, map_names[MAP_TABLES]) };

	if (!mapping_open(&old.shared, attach_find_map(program, map_names[MAP_STATE]), error) ||
	    !mapping_open(&old.cpus, attach_find_map(program, map_names[MAP_CPUS]), error))
		return nullptr;

	const struct released_shared *shared = old.shared.memory;
	g_autoptr(Dataplane) dataplane = dataplane_create(shared->instance, error);

	if (!dataplane || !share_arenas(dataplane, program, error) ||
	    !share_map(dataplane, program, MAP_HOT_SLOTS, error) ||
	    !share_map(dataplane, program, MAP_DATAGRAMS, error) ||
	    (inner_map_id(old.roots, 0) && !convert_root(dataplane, &old, error)))
		return nullptr;
	COPY(dataplane->shared, shared, last_untracked);
	COPY(dataplane->shared, shared, cursors);
	dataplane->converted = true;
	return g_steal_pointer(&dataplane);
}
