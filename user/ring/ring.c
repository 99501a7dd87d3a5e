#include "ring/ring.h"

#include <errno.h>

#include "capacity.h"
#include "ring/prefault.h"
#include "xxh.h"

void *fail_placing(GError **error)
{
	if (errno == EINVAL)
		return fail_null(error, "a ring needs a backend with a weight above 0");
	if (errno == ERANGE)
		return fail_null(error, "a ring takes 1 to %d points; change `points`",
				 MAX_RING_POINTS);
	return fail_null(error, "out of memory: cannot allocate a ring");
}

struct ring *ring_new(size_t arcs, GError **error)
{
	return ring_allocate(arcs) ?: fail_placing(error);
}

struct ring *ring_place(enum ring_kind kind, uint32_t points, const struct ring_member *members,
			uint32_t count, GError **error)
{
	return ring_build(kind, points, members, count) ?: fail_placing(error);
}

struct ring *ring_of_one(uint32_t owner, GError **error)
{
	struct ring *ring = ring_new(1, error);

	if (ring)
		ring_append(ring, 0, owner);
	return ring;
}

/* An empty ring with the `points` and `collisions` of another. */
static struct ring *ring_derive(const struct ring *ring, size_t arcs, GError **error)
{
	struct ring *derived = ring_new(arcs, error);

	if (derived) {
		derived->points = ring->points;
		derived->collisions = ring->collisions;
	}
	return derived;
}

struct ring *ring_rename(const struct ring *ring, const uint32_t *names, GError **error)
{
	struct ring *renamed = ring_derive(ring, ring->count, error);

	if (!renamed)
		return nullptr;
	prefault(renamed->arcs, ring->count * sizeof(struct arc));
	for (uint32_t i = 0; i < ring->count; i++)
		ring_append(renamed, ring->arcs[i].start, names[ring->arcs[i].owner]);
	return renamed;
}

static uint64_t count_moved(const struct ring *from, const struct ring *to)
{
	uint64_t moved = 0;

	for (struct overlay o = { from, to }; overlay_next_coarse(&o);)
		moved += o.owner_a != o.owner_b ? o.end - o.start : 0;
	return moved;
}

struct ring *ring_splice(const struct ring *from, const struct ring *to, double fraction,
			 GError **error)
{
	/* One correctly rounded product, so every machine finds the same cut. */
	uint64_t left = (uint64_t)(CLAMP(fraction, 0, 1) * (double)count_moved(from, to));
	struct ring *ring = ring_derive(to, (size_t)from->count + to->count + 1, error);

	if (!ring)
		return nullptr;
	for (struct overlay o = { from, to }; overlay_next(&o);) {
		uint64_t taken = o.owner_a != o.owner_b ? MIN(left, o.end - o.start) : 0;

		if (taken)
			ring_append(ring, o.start, o.owner_b);
		if (o.start + taken < o.end)
			ring_append(ring, o.start + taken, o.owner_a);
		left -= taken;
	}
	return ring;
}

/* The first arc from `arc` on whose owner has at least that effective weight, or the number of
 * arcs. */
static uint32_t next_present(const struct ring *ring, const uint8_t *effective_weight,
			     uint8_t least, uint32_t arc)
{
	while (arc < ring->count && effective_weight[ring->arcs[arc].owner] < least)
		arc++;
	return arc;
}

struct ring *ring_fail_over(const struct ring *ring, const uint8_t *effective_weight,
			    GError **error)
{
	uint8_t least = next_present(ring, effective_weight, WEIGHT_FULL, 0) < ring->count
				? WEIGHT_FULL
				: 1;
	uint32_t first = next_present(ring, effective_weight, least, 0), heir = 0;
	struct ring *result = ring_derive(ring, 2 * (size_t)ring->count, error);

	if (!result)
		return nullptr;
	for (uint32_t i = 0; i < ring->count; i++) {
		struct arc arc = ring->arcs[i];

		if (effective_weight[arc.owner] == WEIGHT_FULL || first == ring->count) {
			ring_append(result, arc.start, arc.owner);
			continue;
		}
		uint64_t length = ring_arc_end(ring, i) - arc.start;
		uint32_t kept = length * effective_weight[arc.owner] / WEIGHT_FULL;

		if (heir <= i)
			heir = next_present(ring, effective_weight, least, i + 1);
		if (kept)
			ring_append(result, arc.start, arc.owner);
		ring_append(result, arc.start + kept,
			    ring->arcs[heir < ring->count ? heir : first].owner);
	}
	return result;
}

struct ring_diff ring_diff(const struct ring *from, const struct ring *to, uint32_t owners)
{
	g_autofree int64_t *gains = g_new0(int64_t, owners);
	uint64_t moved = 0, gained = 0;

	for (struct overlay o = { from, to }; overlay_next_coarse(&o);) {
		int64_t length = (int64_t)(o.end - o.start) * (o.owner_a != o.owner_b);

		moved += length;
		gains[o.owner_a] -= length;
		gains[o.owner_b] += length;
	}
	for (uint32_t i = 0; i < owners; i++)
		gained += MAX(gains[i], 0);
	return (struct ring_diff){ (double)moved / RING_SIZE, (double)gained / RING_SIZE };
}

uint64_t ring_fingerprint(const struct ring *ring, const struct ring_member *members,
			  uint32_t count)
{
	g_autofree uint64_t *identities = g_new(uint64_t, count);
	uint64_t sum = 0;

	for (uint32_t i = 0; i < count; i++)
		identities[i] = XXH64(members[i].key, strlen(members[i].key), 0);
	/* Starts order the arcs, so a sum loses nothing, and its terms do not wait for each other.
	 */
	for (uint32_t i = 0; i < ring->count; i++) {
		uint32_t start = GUINT32_TO_LE(ring->arcs[i].start);

		sum += XXH64(&start, sizeof(start), identities[ring->arcs[i].owner]);
	}
	return sum;
}
