#include "compile/packed_ring.h"

#include "ring/pack.h"
#include "slot.h"

enum { SLOT_SHIFT = 18 };

static struct blob *add_words(struct store *store, void *memory, const uint32_t *words,
			      size_t count)
{
	g_autoptr(GBytes) bytes =
		g_bytes_new_with_free_func(words, count * sizeof(*words), g_free, memory);

	return store_add(store, bytes);
}

/* Renumbers the owners from 0, in the order in which they appear. Rings that differ only in their
 * owners' numbers then pack to the same points. Returns the old numbers. */
static GArray *number_owners(struct ring *ring)
{
	/* By backend, and twice over for MOTION_CONSULT: the new number plus one. Zero between
	 * calls. */
	static uint32_t numbers[2 * BACKEND_SLOTS];
	GArray *owners = g_array_new(false, false, sizeof(uint32_t));

	for (struct arc *arc = ring->arcs; arc < ring->arcs + ring->count; arc++) {
		uint32_t *number = &numbers[arc->owner << 1 | arc->owner >> 31];

		if (!*number)
			*number = g_array_append_val(owners, arc->owner)->len;
		arc->owner = *number - 1;
	}
	for (guint i = 0; i < owners->len; i++) {
		uint32_t owner = g_array_index(owners, uint32_t, i);

		numbers[owner << 1 | owner >> 31] = 0;
	}
	return owners;
}

struct packed_ring *packed_ring_new(struct store *store, struct ring *ring, GError **error)
{
	if (!ring)
		return NULL;

	GArray *numbered = number_owners(ring);
	uint32_t count = numbered->len, *owners = (void *)g_array_free(numbered, false);
	struct search_array *array = ring_pack(ring, count, error);

	if (!array) {
		g_free(owners);
		g_free(ring);
		return NULL;
	}
	for (struct arc *arc = ring->arcs; arc < ring->arcs + ring->count; arc++)
		arc->owner = owners[arc->owner];

	struct packed_ring *packed = g_rc_box_new0(struct packed_ring);

	packed->ring = ring;
	packed->bits = array->bits;
	packed->points = add_words(store, array, array->words, array->size);
	packed->owners = add_words(store, owners, owners, count);
	return packed;
}

struct packed_ring *packed_ring_of_slots(struct store *store, struct ring *ring, GError **error)
{
	g_autofree struct ring *given = ring;
	struct ring *exact = ring ? ring_new(MIN(ring->count, SLOT_COUNT), error) : NULL;

	if (!exact)
		return NULL;

	struct packed_ring *packed = g_rc_box_new0(struct packed_ring);
	uint32_t *owners = g_new(uint32_t, SLOT_COUNT);

	for (uint32_t slot = 0, arc = 0; slot < SLOT_COUNT; slot++) {
		while (ring_arc_end(given, arc) <= slot << SLOT_SHIFT)
			arc++;
		owners[slot] = given->arcs[arc].owner;
		ring_append(exact, slot << SLOT_SHIFT, owners[slot]);
	}
	packed->ring = exact;
	packed->owners = add_words(store, owners, owners, SLOT_COUNT);
	return packed;
}

struct packed_ring *packed_ring_of_one(struct store *store, uint32_t owner, GError **error)
{
	struct ring *ring = ring_new(1, error);

	if (ring)
		ring_append(ring, 0, owner);
	return packed_ring_new(store, ring, error);
}

static struct ring *slots_in_kernel(const struct dataplane *dataplane, struct place place,
				    GError **error)
{
	g_autofree uint32_t *owners = store_read(dataplane, place, SLOT_COUNT, error);
	struct ring *ring = owners ? ring_new(SLOT_COUNT, error) : NULL;

	for (uint32_t slot = 0; ring && slot < SLOT_COUNT; slot++)
		ring_append(ring, slot << SLOT_SHIFT, owners[slot]);
	return ring;
}

struct ring *ring_in_kernel(const struct dataplane *dataplane, const struct ring_place *place,
			    GError **error)
{
	uint32_t bits = place->points.bits, count = 0;

	if (!bits)
		return slots_in_kernel(dataplane, place->owners, error);

	/* The index ends with the position of the last point. */
	g_autofree uint32_t *last = store_read(
		dataplane,
		(struct place){ place->points.offset + (1U << bits), place->points.arena }, 1,
		error);
	g_autofree uint32_t *words =
		last ? store_read(dataplane, place->points, *last + 1, error) : NULL;
	g_autofree struct ring *ring = words ? ring_unpack(words, bits, error) : NULL;

	if (!ring)
		return NULL;
	for (uint32_t i = 0; i < ring->count; i++)
		count = MAX(count, ring->arcs[i].owner + 1);

	g_autofree uint32_t *owners = store_read(dataplane, place->owners, count, error);

	return owners ? ring_rename(ring, owners, error) : NULL;
}

struct packed_ring *packed_ring_ref(struct packed_ring *packed)
{
	return packed ? g_rc_box_acquire(packed) : NULL;
}

static void clear_packed_ring(void *pointer)
{
	struct packed_ring *packed = pointer;

	g_free(packed->ring);
	blob_unref(packed->points);
	blob_unref(packed->owners);
	if (packed->shares)
		g_hash_table_unref(packed->shares);
}

void packed_ring_unref(struct packed_ring *packed)
{
	if (packed)
		g_rc_box_release_full(packed, clear_packed_ring);
}

void packed_ring_want(struct store *store, const struct packed_ring *packed)
{
	if (packed) {
		store_want(store, packed->points);
		store_want(store, packed->owners);
	}
}

struct ring_place packed_ring_place(const struct packed_ring *packed)
{
	if (!packed)
		return (struct ring_place){ 0 };

	struct ring_place place = { blob_place(packed->points), blob_place(packed->owners) };

	place.points.bits = packed->bits;
	return place;
}

bool packed_ring_is_near(const struct packed_ring *packed)
{
	return !packed || (blob_is_near(packed->points) && blob_is_near(packed->owners));
}

const uint32_t *packed_ring_owners(const struct packed_ring *packed, size_t *count)
{
	*count = 0;
	return packed ? blob_words(packed->owners, count) : NULL;
}

bool packed_ring_has_owner_up(const struct packed_ring *packed, const struct backends *backends)
{
	size_t count;
	const uint32_t *owners = packed_ring_owners(packed, &count);

	for (size_t i = 0; i < count; i++)
		if (backends->by_id[owners[i]] && !backends->by_id[owners[i]]->down)
			return true;
	return false;
}

static GHashTable *measure(const struct packed_ring *packed)
{
	GHashTable *shares = g_hash_table_new(NULL, NULL);
	g_autofree uint64_t *lengths = NULL;
	uint32_t limit = 0;
	size_t count;
	const uint32_t *owners = packed_ring_owners(packed, &count);

	for (size_t i = 0; i < count; i++)
		limit = MAX(limit, owners[i] + 1);
	lengths = g_new(uint64_t, limit);
	for (size_t i = 0; i < count; i++)
		lengths[owners[i]] = 0;
	ring_measure(packed->ring, lengths);
	for (size_t i = 0; i < count; i++)
		g_hash_table_insert(shares, GUINT_TO_POINTER(owners[i]),
				    GSIZE_TO_POINTER(lengths[owners[i]]));
	return shares;
}

double packed_ring_share(struct packed_ring *packed, uint32_t owner)
{
	if (!packed->shares)
		packed->shares = measure(packed);
	return (double)GPOINTER_TO_SIZE(
		       g_hash_table_lookup(packed->shares, GUINT_TO_POINTER(owner))) /
	       RING_SIZE;
}
