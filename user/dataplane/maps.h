/* One instance's maps. Nothing is pinned: the attached program keeps them alive, and they are found
 * through it again. */
#pragma once

#include "base/text.h"
#include "base/ticks.h"
#include "shared.h"

#define BALANCER_PROGRAM "ringlb_balance"

enum map_id {
	MAP_ROOTS,
	MAP_ARENAS,
	MAP_TABLES,
	MAP_CPUS,
	MAP_STATE,
	MAP_HOT_SLOTS,
	MAP_TRACES,
	MAP_DATAGRAMS,
	MAP_OVERSIZED,
	MAP_COUNTER_PAGES,
	MAP_NEW_FLOWS,
	MAP_ACTIVITY,
	MAP_NAT_NOTICES,
	MAP_MASQUERADED,
	MAP_CACHES,
	MAP_COUNT,
};

extern const char *const map_names[MAP_COUNT];

/* An array map and its memory. All zeroes is a closed one. */
struct mapping {
	int fd;
	void *memory;
	size_t size;
};

bool mapping_create(struct mapping *mapping, const char *name, size_t value_size, uint32_t entries,
		    uint32_t flags, GError **error);
/* Takes the descriptor, also if it fails. */
bool mapping_open(struct mapping *mapping, int fd, GError **error);
/* The ID of the map in a slot of a map of maps, or 0. */
uint32_t inner_map_id(int outer, uint32_t slot);
/* The map in a slot of a map of maps. */
bool mapping_open_inner(struct mapping *mapping, int outer, uint32_t slot, GError **error);
/* Returns once no packet can be using what was in the slot before. */
bool mapping_install(const struct mapping *mapping, int outer, uint32_t slot, GError **error);
void mapping_close(struct mapping *mapping);
/* A struct counter_page for each CPU. */
bool counter_page_create(struct mapping *page, GError **error);

struct dataplane {
	uint64_t instance;
	int maps[MAP_COUNT];
	struct cpu *cpus;
	uint32_t cpu_count; /* not counting the controller's own entry */
	struct shared *shared;
	const struct root *root; /* the live one; nullptr before the first swap */
	bool blank;		 /* see dataplane_blank() */
	bool converted; /* from an earlier release's maps, which packets may still be using */
	struct mapping cpus_mapping, shared_mapping, live, spare, activity;
	struct mapping counter_pages[COUNTER_PAGES], table_arrays[TABLE_SLOTS];
};

struct dataplane *dataplane_create(uint64_t instance, GError **error);
/* Stands in where nothing listens. It has no maps, and reads as an empty root with no traffic. */
struct dataplane *dataplane_blank(uint64_t instance);
/* The maps of an attached program, which must have this binary's layout. */
struct dataplane *dataplane_of_program(int program, GError **error);
void dataplane_close(struct dataplane *dataplane);
typedef struct dataplane Dataplane;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Dataplane, dataplane_close)

/* A root that no packet sees. It holds what an earlier configuration left there. */
struct root *dataplane_spare(struct dataplane *dataplane, GError **error);
/* Makes the spare root live, for every packet at once. */
bool dataplane_swap(struct dataplane *dataplane, GError **error);

struct bpf_object;

/* Gives an open object that includes bpf/maps.h the instance's maps. */
bool reuse_maps(const struct dataplane *dataplane, struct bpf_object *object);
