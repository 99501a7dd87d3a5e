/* The union, intersection or difference of sets that nodes have returned. It sorts rather than
 * hashes, so no choice of members can make it slow. */
#pragma once

#include "gateway/catalog.h"

/* Starts as zero. Clear `members` afterwards. */
struct set_merge {
	struct buffer members;
	uint32_t sets;
};

/* `reply` is a list of distinct strings, and must outlast the merge. A difference takes all later
 * sets from the first. */
void set_merge_add(struct set_merge *merge, struct text reply);
/* Drops the members that are not in the result, and returns how many are left. */
uint64_t set_merge_keep(struct set_merge *merge, enum merge how);
/* Writes those, without a header. */
void set_merge_put(const struct set_merge *merge, struct buffer *out);
