/* What the ways of placing a ring share. */
#pragma once

#include "ring/arcs.h"

/* A member that has weight. */
struct placed {
	const char *key;
	uint32_t weight;
	uint32_t owner; /* its index among the members */
	uint64_t points;
};

/* Sorted by key, which is the order that settles every tie. */
struct roster {
	uint32_t count;
	uint32_t owners;	 /* counts the members without weight too */
	uint64_t weight, points; /* in all */
	struct placed members[];
};

/* Fails with EINVAL if no member has weight. */
struct roster *roster_new(const struct ring_member *members, uint32_t count);

/* Writes the positions of the member's points. */
typedef void scatter_function(const struct placed *member, uint32_t *positions);

/* Fills `sorted` with every member's points, by position and then in the roster's order. */
bool points_sort(const struct roster *roster, scatter_function *scatter, struct arc *sorted);

uint32_t ketama_position(const uint8_t *key, size_t size);
struct ring *place_ketama(const struct roster *roster);
struct ring *place_balanced(const struct roster *roster);
