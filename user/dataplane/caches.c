#include "dataplane/caches.h"

#include <bpf/bpf.h>
#include <stdlib.h>

#include "cache.h"

static bool uses_cache(const struct rule *rule, enum cache_kind kind)
{
	bool translates = rule->forward == FORWARD_NAT;

	if (kind == CACHE_CONNECTION_IDS)
		return translates && rule->steer == STEER_QUIC && !rule->server_id_bytes;
	return rule->rate_limit &&
	       (kind == CACHE_SOURCES || (!translates && rule->inspects & INSPECT_UDP_RATE));
}

static bool needs_cache(const struct root *root, enum cache_kind kind)
{
	for (uint32_t i = 1; root && i < root->rule_count; i++)
		if (uses_cache(&root->rules[i], kind))
			return true;
	return false;
}

static bool add_cache(struct dataplane *dataplane, enum cache_kind kind, GError **error)
{
	struct mapping cache = { 0 };
	bool done = mapping_create(&cache, "ringlb_cache", sizeof(struct cache_line),
				   cache_lines(kind), BPF_F_INNER_MAP, error) &&
		    mapping_install(&cache, dataplane->maps[MAP_CACHES], kind, error);

	mapping_close(&cache);
	return done;
}

bool caches_reserve(struct dataplane *dataplane, struct root *root, GError **error)
{
	/* The seed is secret, so nobody can choose keys that share a line or a tag. */
	root->cache_seed = dataplane->root ? dataplane->root->cache_seed : 0;
	if (!root->cache_seed)
		arc4random_buf(&root->cache_seed, sizeof(root->cache_seed));
	for (enum cache_kind kind = 0; kind < CACHE_KINDS; kind++)
		if (needs_cache(root, kind) && !inner_map_id(dataplane->maps[MAP_CACHES], kind) &&
		    !add_cache(dataplane, kind, error))
			return false;
	return true;
}

void caches_collect(struct dataplane *dataplane)
{
	for (uint32_t kind = 0; kind < CACHE_KINDS; kind++)
		if (inner_map_id(dataplane->maps[MAP_CACHES], kind) &&
		    !needs_cache(dataplane->root, kind))
			bpf_map_delete_elem(dataplane->maps[MAP_CACHES], &kind);
}
