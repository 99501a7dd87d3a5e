#include "compile/packed_ring.h"

#include "ring/pack.h"
#include "slot.h"

struct blob blob_of(void *memory, const uint32_t *words, uint32_t size)
{
	return (struct blob){ XXH3_128bits(words, size * sizeof(*words)), words, size, memory };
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

struct packed_ring *packed_ring_new(struct ring *ring, GError **error)
{
	if (!ring)
		return nullptr;

	GArray *numbered = number_owners(ring);
	uint32_t count = numbered->len, *owners = (void *)g_array_free(numbered, false);
	struct search_array *array = ring_pack(ring, count) ?: fail_placing(error);

	if (!array) {
		g_free(owners);
		g_free(ring);
		return nullptr;
	}
	for (struct arc *arc = ring->arcs; arc < ring->arcs + ring->count; arc++)
		arc->owner = owners[arc->owner];

	struct packed_ring *packed = g_rc_box_new0(struct packed_ring);

	packed->ring = ring;
	packed->bits = array->bits;
	packed->points = blob_of(array, array->words, array->size);
	packed->owners = blob_of(owners, owners, count);
	return packed;
}

struct packed_ring *packed_ring_of_slots(struct ring *ring, GError **error)
{
	g_autofree struct ring *given = ring;
	struct ring *exact = ring ? ring_new(MIN(ring->count, SLOT_COUNT), error) : nullptr;

	if (!exact)
		return nullptr;

	struct packed_ring *packed = g_rc_box_new0(struct packed_ring);
	uint32_t *owners = g_new(uint32_t, SLOT_COUNT);

	for (uint32_t slot = 0, arc = 0; slot < SLOT_COUNT; slot++) {
		while (ring_arc_end(given, arc) <= slot << RING_SLOT_SHIFT)
			arc++;
		owners[slot] = given->arcs[arc].owner;
		ring_append(exact, slot << RING_SLOT_SHIFT, owners[slot]);
	}
	packed->ring = exact;
	packed->owners = blob_of(owners, owners, SLOT_COUNT);
	return packed;
}

struct packed_ring *packed_ring_of_one(uint32_t owner, GError **error)
{
	return packed_ring_new(ring_of_one(owner, error), error);
}

struct packed_ring *packed_ring_ref(struct packed_ring *packed)
{
	return packed ? g_rc_box_acquire(packed) : nullptr;
}

static void clear_packed_ring(void *pointer)
{
	struct packed_ring *packed = pointer;

	g_free(packed->ring);
	g_free(packed->points.memory);
	g_free(packed->owners.memory);
	g_free(packed->members.memory);
	if (packed->shares)
		g_hash_table_unref(packed->shares);
}

void packed_ring_unref(struct packed_ring *packed)
{
	if (packed)
		g_rc_box_release_full(packed, clear_packed_ring);
}

const uint32_t *packed_ring_owners(const struct packed_ring *packed, size_t *count)
{
	*count = packed ? packed->owners.size : 0;
	return packed ? packed->owners.words : nullptr;
}

static int by_number(const void *left, const void *right)
{
	return (int)(*(const uint32_t *)left - *(const uint32_t *)right);
}

const struct blob *packed_ring_members(struct packed_ring *packed)
{
	uint32_t count = packed->owners.size;

	if (!packed->members.size) {
		uint32_t *words = g_new(uint32_t, count + 1);

		words[0] = count;
		qsort(memcpy(words + 1, packed->owners.words, count * sizeof(*words)), count,
		      sizeof(*words), by_number);
		packed->members = blob_of(words, words, count + 1);
	}
	return &packed->members;
}

bool packed_ring_has_owner_up(const struct packed_ring *packed, const GArray *backends)
{
	size_t count;
	const uint32_t *owners = packed_ring_owners(packed, &count);

	for (size_t i = 0; i < count; i++)
		if (owners[i] && !backend_list_at(backends, owners[i])->down)
			return true;
	return false;
}

static GHashTable *measure(const struct packed_ring *packed)
{
	GHashTable *shares = g_hash_table_new(nullptr, nullptr);
	g_autofree uint64_t *lengths = nullptr;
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
