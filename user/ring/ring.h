/* A ring gives every 32-bit position an owner. Everything here is a pure function: no I/O, no root.
 * Rings are freed with g_free(). A function that returns one fails only for lack of memory, unless
 * it says otherwise. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define RING_SIZE (UINT64_C(1) << 32)
#define RING_SLOT_SHIFT 18 /* from a Redis slot to its first position */

enum ring_kind { RING_BALANCED, RING_KETAMA };

/* Runs from its start up to the start of the next arc. */
struct arc {
	uint32_t start;
	uint32_t owner;
};

/* Arcs are sorted, the first starts at 0, and neighbours have different owners. */
struct ring {
	uint32_t count;
	uint32_t points;     /* that were placed; neighbours with one owner merge into one arc */
	uint32_t collisions; /* points that fell on another */
	struct arc arcs[];
};

struct ring_member {
	const char *key; /* unique; decides where the member's points fall */
	uint32_t weight; /* 0 owns nothing */
};

/* `points` is for each backend on a balanced ring, and for each unit of weight under ketama. */
static inline uint64_t ring_member_points(enum ring_kind kind, uint32_t points, uint32_t weight)
{
	return (uint64_t)points * (kind == RING_KETAMA ? weight : weight > 0);
}

/* Room for `arcs` arcs, with none in it yet. */
struct ring *ring_new(size_t arcs, GError **error);

/* Adds an arc after the last one, or extends the last one if the owner is the same. */
static inline void ring_append(struct ring *ring, uint32_t start, uint32_t owner)
{
	if (!ring->count || ring->arcs[ring->count - 1].owner != owner)
		ring->arcs[ring->count++] = (struct arc){ start, owner };
}

/* One past the arc's last position. */
static inline uint64_t ring_arc_end(const struct ring *ring, uint32_t arc)
{
	return arc + 1 < ring->count ? ring->arcs[arc + 1].start : RING_SIZE;
}

/* Owners are indexes into `members`, whose order changes nothing else. One weight must be above 0.
 */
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

/* Adds to lengths[N] the number of positions that N owns. */
void ring_measure(const struct ring *ring, uint64_t *lengths);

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

struct ring_diff {
	double moved;	/* the share of positions that change owner */
	double minimum; /* the least that any ring with the new shares could have moved */
};

/* Both rings must name their owners alike, with numbers below `owners`. */
struct ring_diff ring_diff(const struct ring *from, const struct ring *to, uint32_t owners);

/* Of the arcs' starts and their owners' keys, so it does not depend on the members' order. */
uint64_t ring_fingerprint(const struct ring *ring, const struct ring_member *members,
			  uint32_t count);

/* Where a key, such as a URL, falls on a ring of that kind. */
uint32_t ring_position(enum ring_kind kind, const void *key, size_t size);
