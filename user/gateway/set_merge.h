/* The union, intersection or difference of sets that nodes have returned. It hashes with a random
 * seed, so that members cannot be chosen to make it slow. */
#pragma once

#include "gateway/catalog.h"

/* Starts as zero. */
struct set_merge {
	struct buffer sets, members;
};

/* `reply` is a list of distinct strings, and must outlast the merge. A difference takes all later
 * sets from the first. */
void set_merge_add(struct set_merge *merge, struct text reply);
/* Finds the members of the result, and returns how many there are. */
uint64_t set_merge_keep(struct set_merge *merge, enum merge how);
/* Writes those, without a header. */
void set_merge_put(const struct set_merge *merge, struct buffer *out);
void set_merge_clear(struct set_merge *merge);
