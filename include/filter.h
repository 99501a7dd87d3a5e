/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A service's `allow` and `deny`, for one family, as one trie in an array of words.
 *
 * A node cuts the stretch of addresses that its prefixes span into equal slots, several for each
 * prefix. So it skips the bits that they share, and most lookups end in the first node. An entry
 * for each slot follows the node: a verdict, or the index of the node that divides that slot.
 *
 * A large trie has a summary as well: a bit for each of some finer slots, which is set if all of
 * that slot is admitted. It is small enough for the root and the CPU's caches, where the trie is
 * not. */
#pragma once

#include "address.h"

enum filter_verdict { FILTER_UNLISTED, FILTER_DENIED, FILTER_ADMITTED };

struct filter_node {
	__u64 first;  /* the number of its first slot */
	__u32 count;  /* of slots */
	__u8 half;    /* of the address that it looks at; IPv4 is in the second */
	__u8 shift;   /* makes that half a slot's number */
	__u8 outside; /* the verdict for an address in none of its slots */
	__u8 pad;
};

/* The first node is at index 0, so no other node's index can be taken for a verdict. */
#define FILTER_NODE_WORDS 4
static_assert(sizeof(struct filter_node) == FILTER_NODE_WORDS * sizeof(__u32), "no padding");

/* A node that has nodes below it settles at least this many bits, or the rest of a half. */
#define FILTER_LEAST_BITS 4
#define FILTER_DEPTH (128 / FILTER_LEAST_BITS + 2)

INLINE bool filter_is_node(__u32 entry)
{
	return entry >= FILTER_NODE_WORDS;
}
