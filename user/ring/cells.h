/* The first step of the balanced ring. Every point spreads both ways at its owner's speed, passing
 * over slower ones, and a position belongs to the point that reaches it first. */
#pragma once

#include "ring/arcs.h"

/* Positions here have this many bits below the ring's own, since the lightest backend of a large
 * pool is owed less than one position a point. */
#define FINE_BITS 16
#define FINE_UNIT (1 << FINE_BITS)
#define FINE_SIZE (RING_SIZE << FINE_BITS)

/* Owners come in no order, so a pass fetches what it keeps for each this many steps early. As many
 * blank elements follow the cells. */
enum { LOOK_AHEAD = 32 };

/* Runs from its start up to the start of the next cell. */
struct cell {
	uint64_t start;
	uint32_t owner;
	uint32_t give; /* of the boundary at its start; see calibrate.c */
};

/* The points of one ring, and the cells that they last spread into. */
struct field {
	uint32_t site_count, cell_count, collisions, owners;
	struct site *sites;
	struct front *fronts;
	struct cell *cells; /* one more than cell_count: the last starts at FINE_SIZE */
};

/* With room for `count` points, whose owners are below `owners`. Clear it even if this fails. */
bool field_init(struct field *field, uint32_t count, uint32_t owners);
/* They are sorted, and may lie in the memory of `cells`. */
void field_set_points(struct field *field, const struct arc *points);
/* Frees what only spreading needs. */
void field_keep_cells(struct field *field);
void field_clear(struct field *field);

/* Takes a speed for each owner, and after them a 0. */
void field_spread(struct field *field, const uint64_t *speeds);

static inline uint64_t multiply_divide(uint64_t a, uint64_t b, uint64_t divisor)
{
	unsigned __int128 product = (unsigned __int128)a * b;

	return product >> 64 ? (uint64_t)(product / divisor) : (uint64_t)product / divisor;
}
