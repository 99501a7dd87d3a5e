#include "compile/snapshot.h"

#include <endian.h>
#include <netinet/in.h>

#include "base/problems.h"

static GHashTable *table_of(void (*release)(void *))
{
	return g_hash_table_new_full(nullptr, nullptr, nullptr, release);
}

struct snapshot *snapshot_new(const GArray *backends)
{
	struct snapshot *snapshot = g_new0(struct snapshot, 1);

	snapshot->backends = backend_list_new(backends->len);
	memcpy(snapshot->backends->data, backends->data,
	       backends->len * sizeof(struct backend_entry));
	snapshot->listeners = g_array_new(false, false, sizeof(struct listener_state));
	snapshot->base_rings = table_of((GDestroyNotify)base_ring_unref);
	snapshot->packed_rings = table_of((GDestroyNotify)packed_ring_unref);
	snapshot->transitions = table_of((GDestroyNotify)transition_unref);
	snapshot->filters = table_of((GDestroyNotify)source_filter_unref);
	snapshot->base_ring_list = g_ptr_array_new();
	snapshot->publications = g_ptr_array_new_with_free_func((GDestroyNotify)publication_free);
	snapshot->problems = problems_new();
	return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
	if (!snapshot)
		return;
	g_array_unref(snapshot->backends);
	g_array_unref(snapshot->listeners);
	g_hash_table_unref(snapshot->base_rings);
	g_hash_table_unref(snapshot->packed_rings);
	g_hash_table_unref(snapshot->transitions);
	g_hash_table_unref(snapshot->filters);
	g_ptr_array_unref(snapshot->base_ring_list);
	g_ptr_array_unref(snapshot->publications);
	g_ptr_array_unref(snapshot->problems);
	config_unref(snapshot->config);
	g_free(snapshot);
}

void snapshot_add_filters(struct snapshot *snapshot, const struct snapshot *previous)
{
	EACH_LISTENER(listener, snapshot) {
		const struct service *service = listener->service;

		if (!service->allow.count && !service->deny.count)
			continue;

		bool ipv6 = address_is_ipv6(&listener->at.address);
		const uint64_t parts[] = { service->allow.digest, service->deny.digest, ipv6 };
		void *key = GSIZE_TO_POINTER(XXH3_64bits(parts, sizeof(parts)));
		struct source_filter *earlier = g_hash_table_lookup(previous->filters, key);

		if (!g_hash_table_contains(snapshot->filters, key))
			g_hash_table_insert(
				snapshot->filters, key,
				earlier ? source_filter_ref(earlier)
					: source_filter_new(&service->allow, &service->deny, ipv6));
		listener->filter = g_hash_table_lookup(snapshot->filters, key);
	}
}

/* This orders addresses as address_compare() does. It is inline since every change searches once
 * for each listener and each backend. */
static inline int compare_to(const struct listener *at, const struct address *address,
			     uint8_t protocol, uint16_t port)
{
	int half = at->address.halves[0] == address->halves[0];
	uint64_t left = be64toh(at->address.halves[half]), right = be64toh(address->halves[half]);

	if (left != right)
		return left < right ? -1 : 1;
	return at->protocol != protocol ? at->protocol - protocol : at->last - port;
}

static int by_listener(const void *a, const void *b)
{
	const struct listener *right = &((const struct listener_state *)b)->at;

	return compare_to(&((const struct listener_state *)a)->at, &right->address, right->protocol,
			  right->last);
}

void snapshot_sort(struct snapshot *snapshot)
{
	g_array_sort(snapshot->listeners, by_listener);
}

static struct listener_state *listener_at(const struct snapshot *snapshot, guint index)
{
	return index < snapshot->listeners->len
		       ? &g_array_index(snapshot->listeners, struct listener_state, index)
		       : nullptr;
}

/* The first listener that ends at or after that port. It may be of another address. */
static struct listener_state *seek(const struct snapshot *snapshot, const struct address *address,
				   uint8_t protocol, uint16_t port)
{
	guint low = 0, high = snapshot->listeners->len;

	while (low < high) {
		guint middle = (low + high) / 2;

		if (compare_to(&listener_at(snapshot, middle)->at, address, protocol, port) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return listener_at(snapshot, low);
}

struct listener_state *snapshot_overlap(const struct snapshot *snapshot, const struct listener *at,
					const struct listener_state *after)
{
	struct listener_state *listener =
		after ? listener_at(snapshot, after - listener_at(snapshot, 0) + 1)
		      : seek(snapshot, &at->address, at->protocol, at->first);

	return listener && address_equal(&listener->at.address, &at->address) &&
			       listener->at.protocol == at->protocol &&
			       listener->at.first <= at->last
		       ? listener
		       : nullptr;
}

struct listener_state *snapshot_find(const struct snapshot *snapshot, const struct address *address,
				     uint8_t protocol, uint16_t port)
{
	return snapshot_overlap(snapshot, &(struct listener){ *address, port, port, protocol },
				nullptr);
}

struct listener_state file_frontend(const struct service *service)
{
	enum { HTTP_PORT = 80 };
	XXH128_hash_t hash = XXH3_128bits(service->publish, strlen(service->publish));
	struct listener at = { { .halves = { hash.low64, hash.high64 } },
			       HTTP_PORT,
			       HTTP_PORT,
			       service->protocols & SERVES_TCP ? IPPROTO_TCP : IPPROTO_UDP };

	at.address.bytes[0] = 0xff; /* multicast, so no VIP can be the same */
	return (struct listener_state){ at, FORWARD_NAT, STEER_FLOW, .first_port = HTTP_PORT,
					.is_file = true };
}

struct listener_state *snapshot_file_of(const struct snapshot *snapshot,
					const struct service *service)
{
	if (!service->publish)
		return nullptr;

	struct listener at = file_frontend(service).at;

	return snapshot_overlap(snapshot, &at, nullptr);
}

bool listener_avoids_closed_ports(const struct listener_state *listener)
{
	return !listener->is_file && listener->at.protocol == IPPROTO_UDP &&
	       listener->at.first == listener->at.last &&
	       steer_modes[listener->steer].layout == LAYOUT_POINTS;
}

bool listener_goes_by_load(const struct listener_state *listener)
{
	return listener->base_ring && forward_modes[listener->forward].translates &&
	       steer_modes[listener->steer].layout == LAYOUT_POINTS &&
	       (steer_modes[listener->steer].by_load || listener->base_ring->has_limits ||
		(listener->from && listener->from->has_limits));
}

bool snapshot_has_vip(const struct snapshot *snapshot, const struct address *address)
{
	const struct listener_state *listener = seek(snapshot, address, 0, 0);

	return listener && address_equal(&listener->at.address, address);
}

bool snapshot_has_base_ring(const struct snapshot *snapshot, const struct base_ring *base_ring)
{
	return g_hash_table_contains(snapshot->base_rings, GSIZE_TO_POINTER(base_ring->key));
}

GPtrArray *snapshot_transitions(const struct snapshot *snapshot)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(nullptr, nullptr);
	GPtrArray *transitions = g_ptr_array_new();

	EACH_FRONTEND(listener, snapshot)
	if (listener->transition && g_hash_table_add(seen, listener->transition))
		g_ptr_array_add(transitions, listener->transition);
	return transitions;
}

bool snapshot_is_due(const struct snapshot *snapshot, const struct conditions *conditions)
{
	g_autoptr(GPtrArray) transitions = snapshot_transitions(snapshot);

	for (guint i = 0; i < transitions->len; i++)
		if (transition_is_due(transitions->pdata[i], conditions))
			return true;
	return false;
}

void snapshot_each_named(const struct snapshot *snapshot, void (*visit)(uint32_t id, void *user),
			 void *user)
{
	g_autoptr(GPtrArray) transitions = snapshot_transitions(snapshot);

	EACH_BASE_RING(base_ring, snapshot)
		for (uint32_t i = 0; i < base_ring->count; i++)
			visit(base_ring->ids[i], user);
	EACH_POINTER(const struct publication, publication, snapshot->publications)
		EACH_OF(map, publication->maps, publication->map_count)
			EACH_OF(ring, map->rings, G_N_ELEMENTS(map->rings))
				EACH_OF(id, ring->packed->owners.words, ring->packed->owners.size)
					visit(*id, user);
	EACH_POINTER(const struct ring_transition, transition, transitions) {
		const struct packed_ring *rings[] = { transition->packed, transition->motion,
						      transition->other };

		for (size_t r = 0; r < G_N_ELEMENTS(rings); r++)
			for (uint32_t i = 0; rings[r] && i < rings[r]->owners.size; i++)
				visit(rings[r]->owners.words[i] & ~MOTION_CONSULT, user);

		/* A migration can hide a previous owner from the ring of others. */
		for (uint32_t arc = 0; transition->staged && arc < transition->previous->count;
		     arc++)
			visit(transition->previous->arcs[arc].owner, user);
	}
}

GArray *snapshot_vips(const struct snapshot *snapshot, bool in_service)
{
	GArray *vips = g_array_new(false, false, sizeof(struct vip));
	struct vip *last = nullptr;

	EACH_LISTENER(listener, snapshot) {
		if (!last || !address_equal(&last->address, &listener->at.address)) {
			g_array_append_vals(vips, &(struct vip){ listener->at.address }, 1);
			last = &g_array_index(vips, struct vip, vips->len - 1);
		}
		last->served |= in_service && !listener->all_down;
	}
	return vips;
}
