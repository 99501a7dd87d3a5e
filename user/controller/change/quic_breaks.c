#include "controller/change/quic_breaks.h"

/* A backend of the ring that is up, and whose ID would no longer lead to it under that pool. */
static const struct backend *find_displaced(const struct snapshot *live,
					    const struct base_ring *base_ring,
					    const struct pool *pool)
{
	g_autoptr(GHashTable) ids = g_hash_table_new(nullptr, nullptr);
	g_autoptr(GHashTable) by_address = g_hash_table_new(endpoint_hash, endpoint_same);
	g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);

	EACH_OF(backend, pool->backends, pool->backend_count) {
		g_hash_table_add(ids, GSIZE_TO_POINTER(quic_id_key(&backend->quic_id)));
		g_hash_table_insert(by_address, &backend->at, backend);
		if (backend->query)
			g_hash_table_insert(by_name, backend->address, backend);
	}
	for (uint32_t i = 0; pool->backend_count && i < base_ring->count; i++) {
		const struct backend *old = base_ring->members->backends[i];
		const struct backend *new = old->found_by
						    ? g_hash_table_lookup(by_name, old->found_by)
						    : g_hash_table_lookup(by_address, &old->at);

		if (!old->quic_id.length ||
		    backend_list_at(live->backends, base_ring->ids[i])->down)
			continue;
		if (new ? !quic_id_same(&old->quic_id, &new->quic_id)
			: old->quic_id.length != pool->backends->quic_id.length ||
				    g_hash_table_contains(
					    ids, GSIZE_TO_POINTER(quic_id_key(&old->quic_id))))
			return old;
	}
	return nullptr;
}

void describe_quic_breaks(const struct snapshot *live, const struct config *config,
			  const struct service *service, struct outcome *outcome)
{
	const struct pool *pool = config_pool(config, service->pool, nullptr);

	if (!steer_modes[service->steer].reads_connection_id)
		return;
	EACH_OF(listener, service->listeners, service->listener_count) {
		const struct listener_state *old = snapshot_overlap(live, listener, nullptr);
		const struct backend *displaced =
			old && old->base_ring && old->steer == service->steer &&
					old->base_ring->pool->digest != pool->digest
				? find_displaced(live, old->base_ring, pool)
				: nullptr;

		if (displaced) {
			outcome_add(outcome, LIST_BREAKS,
				    "service \"%s\": taking `quic_id` %s from %s breaks its open "
				    "connections",
				    service->name, show_quic_id(&displaced->quic_id).text,
				    displaced->address);
			return;
		}
	}
}
