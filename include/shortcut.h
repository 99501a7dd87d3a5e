/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A shortcut spares most positions the search of a small ring. It cuts the ring into equal cells,
 * many for each arc, and has a 16-bit entry for each: the owner, if the whole cell has one.
 *
 * Where the rings outgrow the CPU's caches, each has a guide instead: 2^bits + 1 entries of its
 * index, evenly spaced. Points are spread evenly too, so these tell roughly where a position's are,
 * and the CPU can fetch them while it waits for the index. */
#pragma once

#include "root.h"

#define SHORTCUT_MUST_SEARCH 0xffff

/* Shortcuts share the root's `near` words with the rings, and start on these boundaries. */
#define SHORTCUT_PAGE_ENTRIES 256
#define SHORTCUT_ROOM (2 * NEAR_WORDS)
static_assert(SHORTCUT_ROOM == SHORTCUT_PAGE_ENTRIES << 11, "struct shortcut names every page");

/* An entry keeps MOTION_CONSULT, and 15 bits of the backend's number. */
INLINE __u16 shortcut_entry(__u32 owner)
{
	return (owner & ~MOTION_CONSULT) < 0x7fff ? owner | owner >> 16 : SHORTCUT_MUST_SEARCH;
}

INLINE __u32 shortcut_motion(__u32 entry)
{
	return (entry | entry << 16) & (MOTION_CONSULT | 0x7fff);
}
