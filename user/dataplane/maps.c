#include "dataplane/maps.h"

#include <bpf/bpf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "dataplane/attach.h"
#include "dataplane/skeleton.h"
#include "table.h"

const char *const map_names[MAP_COUNT] = {
	[MAP_ROOTS] = "roots",
	[MAP_ARENAS] = "arenas",
	[MAP_TABLES] = "tables",
	[MAP_CPUS] = "cpus",
	[MAP_STATE] = "shared",
	[MAP_HOT_SLOTS] = "hot_slots",
	[MAP_TRACES] = "traces",
	[MAP_DATAGRAMS] = "datagrams",
	[MAP_OVERSIZED] = "oversized",
	[MAP_COUNTER_PAGES] = "counter_pages",
	[MAP_NEW_FLOWS] = "new_flows",
	[MAP_NAT_NOTICES] = "nat_notices",
	[MAP_MASQUERADED] = "masqueraded",
	[MAP_ACTIVITY] = "activity",
	[MAP_CACHES] = "caches",
};

bool mapping_open(struct mapping *mapping, int fd, GError **error)
{
	struct bpf_map_info info = { 0 };
	uint32_t info_size = sizeof(info);
	void *memory = MAP_FAILED;

	if (fd < 0)
		return fail(error, "cannot open a BPF map: %m");
	if (!bpf_obj_get_info_by_fd(fd, &info, &info_size))
		memory = mmap(nullptr, (size_t)info.value_size * info.max_entries,
			      PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED) {
		fail(error, "cannot map the BPF map \"%s\" into memory: %m", info.name);
		close(fd);
		return false;
	}
	*mapping = (struct mapping){ fd, memory, (size_t)info.value_size * info.max_entries };
	return true;
}

bool mapping_create(struct mapping *mapping, const char *name, size_t value_size, uint32_t entries,
		    uint32_t flags, GError **error)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE | flags);
	int fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, name, sizeof(uint32_t), value_size, entries,
				&options);

	if (fd < 0)
		return fail(error, "the kernel refused %s for the BPF map \"%s\": %m",
			    show_bytes(value_size * entries).text, name);
	return mapping_open(mapping, fd, error);
}

uint32_t inner_map_id(int outer, uint32_t slot)
{
	uint32_t id;

	return bpf_map_lookup_elem(outer, &slot, &id) ? 0 : id;
}

bool mapping_open_inner(struct mapping *mapping, int outer, uint32_t slot, GError **error)
{
	return mapping_open(mapping, bpf_map_get_fd_by_id(inner_map_id(outer, slot)), error);
}

bool mapping_install(const struct mapping *mapping, int outer, uint32_t slot, GError **error)
{
	return !bpf_map_update_elem(outer, &slot, &mapping->fd, BPF_ANY) ||
	       fail(error, "the kernel refused to swap a BPF map: %m");
}

void mapping_close(struct mapping *mapping)
{
	if (mapping->memory) {
		munmap(mapping->memory, mapping->size);
		close(mapping->fd);
	}
	*mapping = (struct mapping){ 0 };
}

bool counter_page_create(struct mapping *page, GError **error)
{
	return mapping_create(page, "ringlb_counters", sizeof(struct counter_page),
			      libbpf_num_possible_cpus(), 0, error);
}

struct dataplane *dataplane_blank(uint64_t instance)
{
	static struct shared shared;
	static struct root root;
	struct dataplane *dataplane = g_new0(struct dataplane, 1);

	for (int i = 0; i < MAP_COUNT; i++)
		dataplane->maps[i] = -1;
	dataplane->instance = instance;
	dataplane->shared = &shared;
	dataplane->root = &root;
	dataplane->blank = true;
	return dataplane;
}

void dataplane_close(struct dataplane *dataplane)
{
	if (!dataplane)
		return;
	mapping_close(&dataplane->cpus_mapping);
	mapping_close(&dataplane->shared_mapping);
	mapping_close(&dataplane->live);
	mapping_close(&dataplane->spare);
	mapping_close(&dataplane->activity);
	for (int i = 0; i < COUNTER_PAGES; i++)
		mapping_close(&dataplane->counter_pages[i]);
	for (int i = 0; i < TABLE_SLOTS; i++)
		mapping_close(&dataplane->table_arrays[i]);
	for (int i = 0; i < MAP_COUNT; i++)
		close_descriptor(&dataplane->maps[i]);
	g_free(dataplane);
}

static bool map_memory(struct dataplane *dataplane, GError **error)
{
	if (!mapping_open(&dataplane->shared_mapping, dup(dataplane->maps[MAP_STATE]), error) ||
	    !mapping_open(&dataplane->cpus_mapping, dup(dataplane->maps[MAP_CPUS]), error))
		return false;
	dataplane->shared = dataplane->shared_mapping.memory;
	dataplane->cpus = dataplane->cpus_mapping.memory;
	dataplane->cpu_count = dataplane->cpus_mapping.size / sizeof(struct cpu) - 1;
	return true;
}

struct dataplane *dataplane_create(uint64_t instance, GError **error)
{
	g_autoptr(BalancerSkeleton) skeleton = balancer_bpf__open();
	struct bpf_program *program;

	if (!skeleton)
		return fail_null(error, "cannot open the BPF object: %m");
	bpf_object__for_each_program(program, skeleton->obj)
		bpf_program__set_autoload(program, false);
	bpf_map__set_max_entries(skeleton->maps.cpus, libbpf_num_possible_cpus() + 1);

	/* libbpf 1.1 cannot resize the model of an inner map, so it gets a real one. If the kernel
	 * refuses BPF altogether, load_object() says so best. */
	struct mapping model = { 0 };
	bool has_model = counter_page_create(&model, nullptr) &&
			 !bpf_map__set_inner_map_fd(skeleton->maps.counter_pages, model.fd);
	bool loaded = load_object(skeleton->obj, error) &&
		      (has_model || fail(error, "the kernel has no memory for a page of counters"));

	mapping_close(&model);
	if (!loaded)
		return nullptr;

	g_autoptr(Dataplane) dataplane = g_new0(struct dataplane, 1);

	for (int i = 0; i < MAP_COUNT; i++)
		dataplane->maps[i] =
			dup(bpf_object__find_map_fd_by_name(skeleton->obj, map_names[i]));
	if (!map_memory(dataplane, error))
		return nullptr;
	dataplane->shared->instance = dataplane->instance = instance;
	dataplane->shared->version = LAYOUT_VERSION;
	return g_steal_pointer(&dataplane);
}

/* Leaves the mapping closed if the slot is empty. */
static bool open_if_present(struct mapping *mapping, int outer, uint32_t slot, GError **error)
{
	return !inner_map_id(outer, slot) || mapping_open_inner(mapping, outer, slot, error);
}

struct dataplane *dataplane_of_program(int program, GError **error)
{
	g_autoptr(Dataplane) dataplane = g_new0(struct dataplane, 1);

	for (int i = 0; i < MAP_COUNT; i++)
		dataplane->maps[i] = attach_find_map(program, map_names[i]);
	if (!map_memory(dataplane, error) ||
	    !open_if_present(&dataplane->live, dataplane->maps[MAP_ROOTS], 0, error) ||
	    !open_if_present(&dataplane->activity, dataplane->maps[MAP_ACTIVITY], 0, error))
		return nullptr;
	for (uint32_t page = 0; page < COUNTER_PAGES; page++)
		if (!open_if_present(&dataplane->counter_pages[page],
				     dataplane->maps[MAP_COUNTER_PAGES], page, error))
			return nullptr;
	dataplane->instance = dataplane->shared->instance;
	dataplane->root = dataplane->live.memory;
	return g_steal_pointer(&dataplane);
}

struct root *dataplane_spare(struct dataplane *dataplane, GError **error)
{
	if (!dataplane->spare.memory)
		mapping_create(&dataplane->spare, "ringlb_root", sizeof(struct root), 1, 0, error);
	return dataplane->spare.memory;
}

bool dataplane_swap(struct dataplane *dataplane, GError **error)
{
	struct mapping old = dataplane->live;

	if (!mapping_install(&dataplane->spare, dataplane->maps[MAP_ROOTS], 0, error))
		return false;
	dataplane->live = dataplane->spare;
	dataplane->spare = old;
	dataplane->root = dataplane->live.memory;
	return true;
}

bool reuse_maps(const struct dataplane *dataplane, struct bpf_object *object)
{
	for (int i = 0; i < MAP_COUNT; i++) {
		struct bpf_map *map = bpf_object__find_map_by_name(object, map_names[i]);

		if (map && bpf_map__reuse_fd(map, dataplane->maps[i]))
			return false;
	}
	return true;
}
