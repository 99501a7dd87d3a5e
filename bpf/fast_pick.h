/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* From a position to its owner, with the aids of include/shortcut.h. */
#pragma once

#include "pick.h"
#include "shortcut.h"

INLINE __u32 take_shortcut(const struct root *root, struct shortcut shortcut, __u32 position)
{
	if (unlikely(!shortcut.bits))
		return SHORTCUT_MUST_SEARCH;
	return ((const __u16 *)root->near)[within(shortcut.page * SHORTCUT_PAGE_ENTRIES +
							  search_bucket(position, shortcut.bits),
						  SHORTCUT_ROOM)];
}

/* Reads the points that the search will probably want, and the first owners, only to have them
 * fetched. */
INLINE void follow_guide(const struct root *root, const struct rule *rule, __u32 position)
{
	__u64 scaled = (__u64)position << rule->guide_bits;
	const __u32 *guide = SLOT_AT(root->guides, rule->guide + (scaled >> 32), GUIDE_WORDS);
	__u32 likeliest = guide[0] + ((__u64)(guide[1] - guide[0]) * (__u32)scaled >> 32);
	const __u32 *points = words_at(root, &rule->ring.points, likeliest - 2);

	if (points) {
		(void)READ_ONCE(points[0]);
		(void)READ_ONCE(points[SEARCH_WINDOW]);
	}
	(void)READ_ONCE(*SLOT_AT(root->near, rule->ring.owners.offset, NEAR_WORDS));
}

INLINE __u32 owner_at(const struct root *root, const struct rule *rule, __u32 position)
{
	__u32 entry = take_shortcut(root, rule->ring_shortcut, position);

	if (likely(entry != SHORTCUT_MUST_SEARCH))
		return entry;
	if (rule->guide_bits)
		follow_guide(root, rule, position);
	return search_ring(root, &rule->ring, position);
}

INLINE __u32 motion_at(const struct root *root, const struct rule *rule, __u32 position)
{
	__u32 entry = take_shortcut(root, rule->motion_shortcut, position);

	return likely(entry != SHORTCUT_MUST_SEARCH)
		       ? shortcut_motion(entry)
		       : (__u32)ring_owner(root, &rule->motion, position);
}
