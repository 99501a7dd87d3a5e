#include "compile/snapshot.h"

#include <endian.h>

#include "dataplane/draft.h"

static GHashTable *table_of(void (*release)(void *))
{
	return g_hash_table_new_full(NULL, NULL, NULL, release);
}

struct snapshot *snapshot_new(void)
{
	struct snapshot *snapshot = g_new0(struct snapshot, 1);

	snapshot->listeners = g_array_new(false, false, sizeof(struct listener_state));
	snapshot->base_rings = table_of((GDestroyNotify)base_ring_unref);
	snapshot->packed_rings = table_of((GDestroyNotify)packed_ring_unref);
	snapshot->transitions = table_of((GDestroyNotify)transition_unref);
	snapshot->base_ring_list = g_ptr_array_new();
	snapshot->problems = g_ptr_array_new_with_free_func(g_free);
	return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
	if (!snapshot)
		return;
	g_array_unref(snapshot->listeners);
	g_hash_table_unref(snapshot->base_rings);
	g_hash_table_unref(snapshot->packed_rings);
	g_hash_table_unref(snapshot->transitions);
	g_ptr_array_unref(snapshot->base_ring_list);
	g_ptr_array_unref(snapshot->problems);
	if (snapshot->config)
		config_unref(snapshot->config);
	g_free(snapshot);
}

/* Addresses come in the order of address_compare(), which costs a call. Every change searches for
 * each listener and each backend. */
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
		       : NULL;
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
		       : NULL;
}

struct listener_state *snapshot_find(const struct snapshot *snapshot, const struct address *address,
				     uint8_t protocol, uint16_t port)
{
	return snapshot_overlap(snapshot, &(struct listener){ *address, port, port, protocol },
				NULL);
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
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	GPtrArray *transitions = g_ptr_array_new();

	EACH_LISTENER(listener, snapshot)
		if (listener->transition && g_hash_table_add(seen, listener->transition))
			g_ptr_array_add(transitions, listener->transition);
	return transitions;
}

bool snapshot_is_due(const struct snapshot *snapshot, const struct backends *backends, uint32_t now,
		     uint32_t quiet_since)
{
	g_autoptr(GPtrArray) transitions = snapshot_transitions(snapshot);

	for (guint i = 0; i < transitions->len; i++)
		if (transition_is_due(transitions->pdata[i], backends, now, quiet_since))
			return true;
	return false;
}

static void name_all(struct backends *backends, const uint32_t *ids, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct backend_state *backend = backends->by_id[ids[i] & ~MOTION_CONSULT];

		if (backend)
			backend->named_in = backends->gc_pass;
	}
}

void snapshot_name_backends(const struct snapshot *snapshot, struct backends *backends)
{
	g_autoptr(GPtrArray) transitions = snapshot_transitions(snapshot);

	EACH_BASE_RING(base_ring, snapshot)
		name_all(backends, base_ring->ids, base_ring->count);
	for (guint i = 0; i < transitions->len; i++) {
		const struct ring_transition *transition = transitions->pdata[i];
		const struct packed_ring *packed_rings[] = { transition->packed, transition->motion,
							     transition->other };

		for (size_t s = 0; s < G_N_ELEMENTS(packed_rings); s++) {
			size_t count;
			const uint32_t *owners = packed_ring_owners(packed_rings[s], &count);

			name_all(backends, owners, count);
		}

		/* A migration can hide a previous owner from the ring of others. */
		for (uint32_t arc = 0; transition->staged && arc < transition->previous->count;
		     arc++)
			name_all(backends, &transition->previous->arcs[arc].owner, 1);
	}
}

struct adoption {
	struct snapshot *snapshot;
	struct store *store;
	const struct dataplane *dataplane;
	GError *error;
};

static struct packed_ring *adopt_packed_ring(struct adoption *adoption,
					     const struct ring_place *place)
{
	void *key = GSIZE_TO_POINTER(XXH3_64bits(place, sizeof(*place)));
	struct packed_ring *packed = g_hash_table_lookup(adoption->snapshot->packed_rings, key);

	if (packed)
		return packed;

	struct ring *ring = ring_in_kernel(adoption->dataplane, place, &adoption->error);

	packed = (place->points.bits ? packed_ring_new : packed_ring_of_slots)(
		adoption->store, ring, &adoption->error);
	if (packed)
		g_hash_table_insert(adoption->snapshot->packed_rings, key, packed);
	return packed;
}

static void adopt_listener(const struct listener *at, uint16_t number, void *user)
{
	struct adoption *adoption = user;
	const struct rule *rule = &adoption->dataplane->root->rules[number];
	void *key = GSIZE_TO_POINTER(
		XXH3_64bits_withSeed(rule, offsetof(struct rule, forward), rule->timeout));
	struct listener_state listener = { *at, rule->forward, rule->steer,
					   g_hash_table_lookup(adoption->snapshot->transitions,
							       key) };

	if (!listener.transition && !adoption->error) {
		struct packed_ring *packed = adopt_packed_ring(adoption, &rule->ring);

		listener.transition =
			packed ? transition_adopt(adoption->store, adoption->dataplane, packed,
						  rule, &adoption->error)
			       : NULL;
		if (listener.transition)
			g_hash_table_insert(adoption->snapshot->transitions, key,
					    listener.transition);
	}
	g_array_append_val(adoption->snapshot->listeners, listener);
}

struct snapshot *snapshot_adopt(struct store *store, const struct dataplane *dataplane,
				GError **error)
{
	g_autoptr(Snapshot) snapshot = snapshot_new();
	struct adoption adoption = { snapshot, store, dataplane };

	if (dataplane->root)
		root_each_listener(dataplane->root, adopt_listener, &adoption);
	if (adoption.error) {
		g_propagate_error(error, adoption.error);
		return NULL;
	}
	snapshot_sort(snapshot);
	return g_steal_pointer(&snapshot);
}
