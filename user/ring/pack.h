/* A ring in the form that the kernel searches. include/search.h describes it. */
#pragma once

#include "ring/arcs.h"

struct search_array {
	uint32_t bits; /* of the prefix index */
	uint32_t size; /* in words; SEARCH_WINDOW more may be read */
	uint32_t words[];
};

/* The ring's owners must be below `owners`. */
struct search_array *ring_pack(const struct ring *ring, uint32_t owners);
struct ring *ring_unpack(const uint32_t *words, uint32_t bits);

/* The search that the kernel runs. */
uint32_t search_array_find(const struct search_array *packed, uint32_t position);

/* What the kernel allocates for such a ring on its own: points, index and the table of owners. */
uint64_t ring_kernel_bytes(const struct ring *ring, uint32_t owners);

/* Replaces each position with its owner. On a large ring this is several times faster than asking
 * one at a time, because the cache misses overlap. */
void search_array_find_many(const struct search_array *packed, uint32_t *positions, size_t count);
