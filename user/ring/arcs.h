/* A ring as a list of arcs. This header, place.h, pack.h and the code behind them are also part of
 * libringlb, so they use nothing but libc: a failure sets errno, and free() frees a result. */
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Frees a pointer at the end of its scope. */
#define auto_free __attribute__((cleanup(free_variable)))

static inline void free_variable(void *variable)
{
	free(*(void **)variable);
}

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
static inline struct ring *ring_allocate(size_t arcs)
{
	struct ring *ring = malloc(sizeof(struct ring) + arcs * sizeof(struct arc));

	if (ring)
		ring->count = ring->points = ring->collisions = 0;
	return ring;
}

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

/* Adds to lengths[N] the number of positions that N owns. */
static inline void ring_measure(const struct ring *ring, uint64_t *lengths)
{
	uint64_t end = RING_SIZE;

	for (uint32_t i = ring->count; i--; end = ring->arcs[i].start)
		lengths[ring->arcs[i].owner] += end - ring->arcs[i].start;
}
