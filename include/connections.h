/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Each backend's open NAT flows, for `steer: least` and `max_connections`.
 *
 * The count in struct shared is that of the entries with ENTRY_COUNTED. Whoever sets or clears the
 * flag, by a swap of the entry's state, changes the count. */
#pragma once

#include "table.h"

/* A rule's `loads` are a count, and then one of these for each backend on its ring, by number. */
struct backend_load {
	__u32 backend;
	__u32 weight; /* at least 1 */
	__u32 most;   /* 0: no limit */
};

#define LOAD_WORDS (sizeof(struct backend_load) / sizeof(__u32))

/* The same state, less ENTRY_COUNTED if the flow is over. One that has been moved lives on. */
INLINE union entry_state uncounted_if_over(const struct entry *entry, union entry_state state)
{
	enum { TCP = 6 };

	if (state.deadline < DEADLINE_MOVED ||
	    (entry->flow.protocol == TCP && entry_closed(state.flags)))
		state.flags &= ~ENTRY_COUNTED;
	return state;
}
