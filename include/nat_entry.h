/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What a NAT entry means, for packets and for the controller. */
#pragma once

#include "root.h"
#include "table.h"

#define CLOSED_LIFE TICKS(10)

INLINE __be16 backend_port(const struct backend_slot *backend, const struct flow *flow)
{
	return backend->port ? backend->port : flow->destination_port;
}

/* The client's flow as the backend sees it. A backend on this host sees the client's own address.
 */
INLINE void translate_flow(struct flow *to, const struct flow *flow,
			   const struct backend_slot *backend, const struct address *source,
			   __be16 port)
{
	to->source = *(backend->flags & BACKEND_LOCAL ? &flow->source : source);
	to->destination = backend->address;
	to->ports = port | (__u32)backend_port(backend, flow) << 16;
	to->protocol = flow->protocol;
	to->ipv6 = flow->ipv6;
	to->via = 0;
}

/* Under `steer: slot`, both RST flags mark a connection that we end because its slot has moved. */
INLINE union entry_state marked_as_reset(union entry_state state, __u32 now)
{
	state.flags |= ENTRY_WEAK | ENTRY_BOTH_RSTS;
	state.deadline = now + CLOSED_LIFE;
	return state;
}

INLINE bool entry_reset(__u32 flags)
{
	return (flags & ENTRY_BOTH_RSTS) == ENTRY_BOTH_RSTS;
}
