#include "dataplane/root_reader.h"

#include <arpa/inet.h>

#include "dataplane/draft.h"
#include "dataplane/store.h"
#include "ring/pack.h"
#include "slot.h"

struct root_reader {
	const struct dataplane *dataplane;
	struct snapshot *snapshot;
	GError *error;
};

static struct ring *read_slots(const struct dataplane *dataplane, struct place place,
			       GError **error)
{
	g_autofree uint32_t *owners = store_read(dataplane, place, SLOT_COUNT, error);
	struct ring *ring = owners ? ring_new(SLOT_COUNT, error) : nullptr;

	for (uint32_t slot = 0; ring && slot < SLOT_COUNT; slot++)
		ring_append(ring, slot << RING_SLOT_SHIFT, owners[slot]);
	return ring;
}

static struct ring *read_ring(const struct dataplane *dataplane, const struct ring_place *place,
			      GError **error)
{
	uint32_t bits = place->points.bits, count = 0;

	if (!bits)
		return read_slots(dataplane, place->owners, error);

	/* The index ends with the position of the last point. */
	g_autofree uint32_t *last = store_read(
		dataplane,
		(struct place){ place->points.offset + (1U << bits), place->points.arena }, 1,
		error);
	g_autofree uint32_t *words =
		last ? store_read(dataplane, place->points, *last + 1, error) : nullptr;
	g_autofree struct ring *ring =
		words ? ring_unpack(words, bits) ?: fail_placing(error) : nullptr;

	if (!ring)
		return nullptr;
	for (uint32_t i = 0; i < ring->count; i++)
		count = MAX(count, ring->arcs[i].owner + 1);

	g_autofree uint32_t *owners = store_read(dataplane, place->owners, count, error);

	return owners ? ring_rename(ring, owners, error) : nullptr;
}

static struct packed_ring *read_packed(struct root_reader *reader, const struct ring_place *place)
{
	void *key = GSIZE_TO_POINTER(XXH3_64bits(place, sizeof(*place)));
	struct packed_ring *packed = g_hash_table_lookup(reader->snapshot->packed_rings, key);

	if (packed)
		return packed;
	packed = (place->points.bits ? packed_ring_new : packed_ring_of_slots)(
		read_ring(reader->dataplane, place, &reader->error), &reader->error);
	if (packed)
		g_hash_table_insert(reader->snapshot->packed_rings, key, packed);
	return packed;
}

static struct ring *read_if_present(struct root_reader *reader, const struct ring_place *place)
{
	return place->points.bits && !reader->error
		       ? read_ring(reader->dataplane, place, &reader->error)
		       : nullptr;
}

static struct ring_transition *read_transition(struct root_reader *reader, const struct rule *rule)
{
	const struct ring_place rings[] = { rule->ring, rule->motion, rule->other };
	void *key = GSIZE_TO_POINTER(XXH3_64bits_withSeed(rings, sizeof(rings), rule->timeout));
	struct ring_transition *transition =
		g_hash_table_lookup(reader->snapshot->transitions, key);

	if (transition || reader->error)
		return transition;

	struct packed_ring *packed = read_packed(reader, &rule->ring);
	g_autofree struct ring *motion = read_if_present(reader, &rule->motion);
	g_autofree struct ring *other = read_if_present(reader, &rule->other);

	if (!reader->error)
		transition = transition_resume(
			packed, tracks_motion(rule->forward, rule->steer) ? rule->timeout : 0,
			motion, other, &reader->error);
	if (transition)
		g_hash_table_insert(reader->snapshot->transitions, key, transition);
	return transition;
}

static void read_listener(const struct listener *at, uint16_t number, void *user)
{
	struct root_reader *reader = user;
	const struct rule *rule = &reader->dataplane->root->rules[number];
	struct listener_state listener = { *at,
					   rule->flags & RULE_KEEPS_CLIENT ? FORWARD_DNAT
									   : rule->forward,
					   rule->steer, read_transition(reader, rule) };

	g_array_append_val(reader->snapshot->listeners, listener);
}

static GArray *read_backends(const struct root *root)
{
	GArray *list = backend_list_new(root ? root->backend_count : 0);

	for (uint32_t id = 1; root && id < list->len; id++) {
		const struct backend_slot *slot = &root->backends[id];

		g_array_index(list, struct backend_entry, id) =
			(struct backend_entry){ { slot->address, ntohs(slot->port) },
						(uint64_t)slot->pool << 32 |
							root->pool_hashes_low[id],
						.used = slot->flags & BACKEND_USED,
						.down = slot->flags & BACKEND_DOWN };
	}
	return list;
}

struct snapshot *root_read(const struct dataplane *dataplane, GError **error)
{
	g_autoptr(GArray) backends = read_backends(dataplane->root);
	g_autoptr(Snapshot) snapshot = snapshot_new(backends);
	struct root_reader reader = { dataplane, snapshot };

	if (dataplane->root)
		root_each_listener(dataplane->root, read_listener, &reader);
	if (reader.error) {
		g_propagate_error(error, reader.error);
		return nullptr;
	}
	snapshot_sort(snapshot);
	return g_steal_pointer(&snapshot);
}

GHashTable *service_slots(const struct root *root)
{
	GHashTable *slots = g_hash_table_new(nullptr, nullptr);

	for (uint32_t slot = 0; root && slot < SERVICE_SLOTS; slot++)
		if (root->services[slot])
			g_hash_table_insert(slots, GSIZE_TO_POINTER(root->services[slot]),
					    GUINT_TO_POINTER(slot + 1));
	return slots;
}

uint32_t service_slot(GHashTable *slots, const char *name)
{
	uint32_t found =
		GPOINTER_TO_UINT(g_hash_table_lookup(slots, GSIZE_TO_POINTER(name_hash(name))));

	return found ? found - 1 : SERVICE_SLOTS;
}
