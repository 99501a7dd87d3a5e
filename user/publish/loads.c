#include "publish/loads.h"

#include "connections.h"

static void free_blob(void *blob)
{
	g_free(((struct blob *)blob)->memory);
	g_free(blob);
}

GHashTable *loads_new()
{
	return g_hash_table_new_full(nullptr, nullptr, nullptr, free_blob);
}

static void *key_of(const struct listener_state *listener)
{
	const void *parts[] = { listener->transition->packed, listener->base_ring, listener->from };

	return GSIZE_TO_POINTER(XXH3_64bits(parts, sizeof(parts)));
}

static void index_backends(GHashTable *by_id, const struct base_ring *base_ring)
{
	for (uint32_t i = 0; base_ring && i < base_ring->count; i++)
		g_hash_table_insert(by_id, GUINT_TO_POINTER(base_ring->ids[i]),
				    (void *)base_ring->members->backends[i]);
}

/* Failover shares a ring out by chance, so the weights are the config's, scaled by slow starts.
 * Only the ring knows how far a migration has come. */
static uint32_t weight_of(const struct snapshot *snapshot, const struct listener_state *listener,
			  const struct backend *backend, uint32_t id)
{
	uint32_t warmth = backend_list_at(snapshot->backends, id)->effective_weight ?: WEIGHT_FULL;

	if (listener->from)
		return 1 +
		       (uint32_t)(packed_ring_share(listener->transition->packed, id) * (1 << 24));
	return MAX(backend->weight * warmth, 1);
}

static struct blob *make_loads(const struct snapshot *snapshot,
			       const struct listener_state *listener)
{
	const uint32_t *members = packed_ring_members(listener->transition->packed)->words;
	uint32_t *words = g_new0(uint32_t, 1 + LOAD_WORDS * members[0]);
	struct backend_load *loads = (void *)(words + 1);
	g_autoptr(GHashTable) by_id = g_hash_table_new(nullptr, nullptr);

	index_backends(by_id, listener->from);
	index_backends(by_id, listener->base_ring);
	for (const uint32_t *id = members + 1; id <= members + members[0]; id++) {
		const struct backend *backend = g_hash_table_lookup(by_id, GUINT_TO_POINTER(*id));

		if (backend)
			loads[words[0]++] =
				(struct backend_load){ *id,
						       weight_of(snapshot, listener, backend, *id),
						       backend->max_connections };
	}

	struct blob blob = blob_of(words, words, 1 + LOAD_WORDS * words[0]);

	return g_memdup2(&blob, sizeof(blob));
}

void loads_want(GHashTable *loads, struct store *store, const struct snapshot *snapshot,
		const struct listener_state *listener)
{
	if (!listener_goes_by_load(listener) || g_hash_table_contains(loads, key_of(listener)))
		return;

	struct blob *blob = make_loads(snapshot, listener);

	g_hash_table_insert(loads, key_of(listener), blob);
	store_want_blob(store, blob);
}

struct place loads_place(GHashTable *loads, const struct store *store,
			 const struct listener_state *listener)
{
	const struct blob *blob = listener_goes_by_load(listener)
					  ? g_hash_table_lookup(loads, key_of(listener))
					  : nullptr;

	/* A ring that nobody owns refuses flows by itself. */
	if (!blob || !blob->words[0])
		return (struct place){ 0 };

	struct place place = store_blob_place(store, blob);

	place.bits = 1;
	return place;
}
