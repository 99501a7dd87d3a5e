/* A ring gives every 32-bit position an owner. Everything here is a pure function: no I/O, no root.
 * Rings are freed with g_free(). A function that returns one fails only for lack of memory, unless
 * it says otherwise. */
#pragma once

#include "base/error.h"
#include "ring/place.h"

/* Room for `arcs` arcs, with none in it yet. */
struct ring *ring_new(size_t arcs, GError **error);
struct ring *ring_of_one(uint32_t owner, GError **error);

/* Says why a function of place.h or pack.h has just failed, and returns nullptr. */
void *fail_placing(GError **error);

/* ring_build(), with a message for each failure. */
struct ring *ring_place(enum ring_kind kind, uint32_t points, const struct ring_member *members,
			uint32_t count, GError **error);

/* The same for Redis slots: slot N is the positions whose top 14 bits are N. */
struct ring *ring_place_slots(const struct ring_member *members, uint32_t count, GError **error);

/* A copy in which owner N becomes names[N]. */
struct ring *ring_rename(const struct ring *ring, const uint32_t *names, GError **error);

/* `to` below a cut and `from` above it, with the cut where `fraction` of the positions on which
 * they differ lie below. Both rings must name their owners alike. */
struct ring *ring_splice(const struct ring *from, const struct ring *to, double fraction,
			 GError **error);

#define WEIGHT_FULL 255

/* Owner N keeps effective_weight[N] / WEIGHT_FULL of each of its arcs. The rest goes to the next
 * arc whose owner has WEIGHT_FULL or, if there is none, any weight. Raising one owner's
 * effective_weight only moves positions to that owner. If every weight is 0 the result is a copy.
 */
struct ring *ring_fail_over(const struct ring *ring, const uint8_t *effective_weight,
			    GError **error);

/* Walks two rings together: for (struct overlay o = { a, b }; overlay_next(&o);) ... */
struct overlay {
	const struct ring *a, *b;
	uint64_t start, end; /* a range in which neither ring changes owner */
	uint32_t owner_a, owner_b;
	uint32_t arc_a, arc_b;
};

static inline bool overlay_next(struct overlay *o)
{
	if (o->end == RING_SIZE)
		return false;
	o->start = o->end;
	o->arc_a += ring_arc_end(o->a, o->arc_a) == o->start;
	o->arc_b += ring_arc_end(o->b, o->arc_b) == o->start;
	o->end = MIN(ring_arc_end(o->a, o->arc_a), ring_arc_end(o->b, o->arc_b));
	o->owner_a = o->a->arcs[o->arc_a].owner;
	o->owner_b = o->b->arcs[o->arc_b].owner;
	return true;
}

/* How many of the arcs after those two are the same in both rings, and start below `limit`. A
 * change leaves most of a large ring alone, and this passes over that much faster than an overlay.
 */
static inline uint32_t ring_count_alike(const struct ring *a, uint32_t arc_a, const struct ring *b,
					uint32_t arc_b, uint64_t limit)
{
	const struct arc *left = &a->arcs[arc_a + 1], *right = &b->arcs[arc_b + 1];
	uint32_t count = 0, most = MIN(a->count - arc_a, b->count - arc_b) - 1;

	while (count < most && !memcmp(&left[count], &right[count], sizeof(*left)) &&
	       left[count].start < limit)
		count++;
	return count;
}

/* As overlay_next(), but a range on which the rings agree may span many arcs and owners. */
static inline bool overlay_next_coarse(struct overlay *o)
{
	if (!overlay_next(o))
		return false;

	uint32_t alike = ring_count_alike(o->a, o->arc_a, o->b, o->arc_b, RING_SIZE);

	if (alike && o->owner_a == o->owner_b) {
		o->arc_a += alike;
		o->arc_b += alike;
		o->end = MIN(ring_arc_end(o->a, o->arc_a), ring_arc_end(o->b, o->arc_b));
	}
	return true;
}

struct ring_diff {
	double moved;	/* the share of positions that change owner */
	double minimum; /* the least that any ring with the new shares could have moved */
};

/* Both rings must name their owners alike, with numbers below `owners`. */
struct ring_diff ring_diff(const struct ring *from, const struct ring *to, uint32_t owners);

/* Of the arcs' starts and their owners' keys, so it does not depend on the members' order. */
uint64_t ring_fingerprint(const struct ring *ring, const struct ring_member *members,
			  uint32_t count);
