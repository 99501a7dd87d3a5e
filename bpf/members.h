/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Whether a backend that a flow or a client is kept on is still on its service's ring. A rule's
 * `members` are a count, and then the numbers of the ring's owners in rising order. */
#pragma once

#include "pick.h"

INLINE __u32 member_word(const struct root *root, const struct rule *rule, __u32 index)
{
	return far_word(root, &rule->members, index);
}

/* Whether the backend takes new flows. A rule that lists no members has them all. */
GLOBAL_FUNC int is_member(const struct root *root, const struct rule *rule, __u32 backend)
{
	if (!root || !rule || !rule->members.bits)
		return true;

	__u32 index = LAST_NOT_ABOVE(1, member_word(root, rule, 0), 17, i,
				     below(member_word(root, rule, i), backend + 1ULL));

	return member_word(root, rule, index) == backend;
}

/* Gone from the service, and not merely drained. */
INLINE bool is_removed(const struct root *root, const struct rule *rule, __u32 backend)
{
	return !(backend_at(root, backend)->flags & BACKEND_STANDS_BY) &&
	       !is_member(root, rule, backend);
}

/* A flow must leave a removed backend within `flow_timeout`, which a rule's timeout exceeds by up
 * to this many ticks. */
enum { TIMEOUT_ROUNDING = 2 };

/* For a UDP flow's entry, which is not renewed once its backend is removed. */
INLINE bool has_run_out(const struct root *root, const struct rule *rule, union entry_state state,
			__u32 now)
{
	return unlikely(state.deadline <= now + TIMEOUT_ROUNDING) && rule->steer != STEER_QUIC &&
	       is_removed(root, rule, state.backend);
}

/* A backend whose port is closed stays on the ring only if there is no better one. */
INLINE bool udp_must_leave(const struct root *root, const struct rule *rule, __u32 backend)
{
	__u32 flags = backend_at(root, backend)->flags;

	return flags & BACKEND_DOWN ||
	       (flags & BACKEND_UDP_CLOSED && !is_member(root, rule, backend));
}
