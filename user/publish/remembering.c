#include "publish/remembering.h"

#include <netinet/in.h>

static bool lists_members(const struct listener_state *listener)
{
	const struct steer_mode *steer = &steer_modes[listener->steer];

	return steer->layout == LAYOUT_POINTS &&
	       (steer->keeps_clients || listener->at.protocol == IPPROTO_UDP);
}

void remembering_want(struct store *store, const struct listener_state *listener)
{
	if (lists_members(listener))
		store_want_blob(store, packed_ring_members(listener->transition->packed));
}

void remembering_fill(const struct store *store, const struct listener_state *listener,
		      struct rule *rule)
{
	if (lists_members(listener)) {
		rule->members =
			store_blob_place(store, packed_ring_members(listener->transition->packed));
		rule->members.bits = 1;
	}
	if (listener_avoids_closed_ports(listener) && !forward_modes[listener->forward].translates)
		rule->remembers |= REMEMBERS_UDP_BACKENDS;
	if (!listener->transition->timeout)
		return;
	if (listener->at.protocol == IPPROTO_UDP && !forward_modes[listener->forward].translates)
		rule->remembers |= REMEMBERS_UDP_FLOWS;
	if (steer_modes[listener->steer].keeps_clients) {
		rule->remembers |= REMEMBERS_CLIENTS;
		rule->selection = service_selection(listener->service);
	}
}

void remembering_mark_backends(const struct snapshot *snapshot, struct root *root)
{
	g_autoptr(GHashTable) rings = g_hash_table_new(nullptr, nullptr);

	for (uint32_t id = 0; id < snapshot->backends->len; id++)
		if (backend_list_at(snapshot->backends, id)->udp_closed)
			root->backends[id].flags |= BACKEND_UDP_CLOSED;
	EACH_BASE_RING(base_ring, snapshot)
		for (uint32_t i = 0; i < base_ring->count; i++)
			root->backends[base_ring->ids[i]].flags |= BACKEND_STANDS_BY;
	EACH_LISTENER(listener, snapshot) {
		size_t count;
		const uint32_t *owners = packed_ring_owners(listener->transition->packed, &count);

		if (lists_members(listener) &&
		    g_hash_table_add(rings, listener->transition->packed))
			for (size_t i = 0; i < count; i++)
				root->backends[owners[i]].flags &= ~BACKEND_STANDS_BY;
	}
}
