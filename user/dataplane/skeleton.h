/* The balancer's BPF object, which is built into the binary. */
#pragma once

#include "balancer.skel.h"
#include "dataplane/maps.h"

typedef struct balancer_bpf BalancerSkeleton;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BalancerSkeleton, balancer_bpf__destroy)

/* Gives an open object that includes bpf/maps.h the instance's maps. */
static inline bool reuse_maps(const struct dataplane *dataplane, struct bpf_object *object)
{
	for (int i = 0; i < MAP_COUNT; i++) {
		struct bpf_map *map = bpf_object__find_map_by_name(object, map_names[i]);

		if (map && bpf_map__reuse_fd(map, dataplane->maps[i]))
			return false;
	}
	return true;
}
