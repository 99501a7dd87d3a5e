/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What a NAT entry means, for packets and for the controller. docs/forwarding.md has the same
 * rules as a table. */
#pragma once

#include "root.h"
#include "table.h"

#define CLOSED_LIFE TICKS(10)
#define TIME_WAIT_LIFE TICKS(62) /* Linux's TIME_WAIT, and its timer's slack */
#define UNCONFIRMED_LIFE TICKS(30)
#define STALL_TIME TICKS(4)
#define UDP_PAUSE TICKS(1)
#define HALF_CLOSED_LIFE TICKS(15 * 60)
#define HALF_CLOSED_PAUSE TICKS(10)
/* How long a connection outlives the default `flow_timeout`. Together they cover Linux's keepalive,
 * with all of its probes, and the 2 h 4 min of RFC 5382. */
#define IDLE_LIFE TICKS(2 * 60 * 60)

/* NAT's own uses of the flags. */
enum {
	/* An established connection has no more need of ENTRY_REPLIED. With that bit clear, an open
	 * one has IDLE_LIFE added to its deadline, and a closed one is in TIME_WAIT on its backend.
	 */
	ENTRY_PLAIN_TIMEOUT = ENTRY_REPLIED,
	/* Of UDP: the client has sent more than one exchange takes. */
	ENTRY_REPEATED = ENTRY_ESTABLISHED,
	/* Of a connection that the controller is resetting: that side has yet to show, by a RST of
	 * its own, that its socket is gone. */
	ENTRY_CLIENT_UNCONFIRMED = ENTRY_CLIENT_FIN,
	ENTRY_BACKEND_UNCONFIRMED = ENTRY_BACKEND_FIN,
	ENTRY_BOTH_UNCONFIRMED = ENTRY_CLIENT_UNCONFIRMED | ENTRY_BACKEND_UNCONFIRMED,
};

/* In a flow's `via`: it is the host's own, and has been given another port (bpf/nat_host.h). */
enum { VIA_HOST = 0xffff };

/* How firmly an entry holds its place and its port. When room runs out, the lowest gives way. */
enum nat_hold {
	HOLD_NONE,
	HOLD_SPENT,	/* a closed connection, or one UDP exchange that has had its answer */
	HOLD_TIME_WAIT, /* closed, but the backend takes only some SYNs on its port */
	HOLD_STALLED,	/* has waited STALL_TIME for the other side */
	HOLD_WAITING,	/* for less than that */
	HOLD_IDLE,	/* may be in use, but has been silent */
	HOLD_FIRM,	/* never gives way */
};

INLINE bool is_in_time_wait(__u32 flags)
{
	const __u32 wanted = ENTRY_ESTABLISHED | ENTRY_CLIENT_FIN | ENTRY_BACKEND_FIN;

	return (flags & (wanted | ENTRY_BOTH_RSTS | ENTRY_PLAIN_TIMEOUT)) == wanted;
}

INLINE enum nat_hold hold_of_udp(const struct entry *entry, __u32 flags, __u32 now)
{
	if (!(flags & ENTRY_WEAK) || entry->yields_at > now)
		return HOLD_FIRM;
	if (entry->flow.via == VIA_HOST)
		return flags & ENTRY_REPLIED ? HOLD_IDLE : HOLD_FIRM;
	if (flags & ENTRY_REPLIED)
		return flags & ENTRY_REPEATED ? HOLD_IDLE : HOLD_SPENT;
	return now - entry->yields_at + UDP_PAUSE >= STALL_TIME ? HOLD_STALLED : HOLD_WAITING;
}

INLINE enum nat_hold hold_of_tcp(const struct entry *entry, __u32 flags, __u32 ticks_left)
{
	if (entry_closed(flags))
		return is_in_time_wait(flags) ? HOLD_TIME_WAIT : HOLD_SPENT;
	if (entry->flow.via == VIA_HOST)
		return HOLD_FIRM;
	if (flags & ENTRY_WEAK)
		return ticks_left + STALL_TIME <= UNCONFIRMED_LIFE ? HOLD_STALLED : HOLD_WAITING;
	if (flags & ENTRY_BACKEND_FIN)
		return ticks_left + HALF_CLOSED_PAUSE <= HALF_CLOSED_LIFE ? HOLD_IDLE : HOLD_FIRM;
	return !(flags & ENTRY_PLAIN_TIMEOUT) && ticks_left <= IDLE_LIFE ? HOLD_IDLE : HOLD_FIRM;
}

INLINE enum nat_hold hold_of(const struct entry *entry, union entry_state state, __u32 now)
{
	if (state.deadline <= now)
		return state.deadline == DEADLINE_BUILDING ? HOLD_FIRM : HOLD_NONE;
	return entry->flow.protocol == IPPROTO_UDP
		       ? hold_of_udp(entry, state.flags, now)
		       : hold_of_tcp(entry, state.flags, state.deadline - now);
}

/* Orders entries by their hold, and then by how soon they would end. 0 is an entry that has ended,
 * and all ones is one that never gives way. */
INLINE __u32 nat_rank(const struct entry *entry, union entry_state state, __u32 now)
{
	enum { HOLD_SHIFT = 28 };
	enum nat_hold hold = hold_of(entry, state, now);

	if (hold == HOLD_NONE || hold == HOLD_FIRM)
		return hold == HOLD_NONE ? 0 : ~0U;
	return hold << HOLD_SHIFT | ((state.deadline - now) & ((1 << HOLD_SHIFT) - 1));
}

/* Whether both ends may think that the connection is open, and nothing has ended its entry but
 * time. If the entry goes, they have to be reset. */
INLINE bool owes_resets(const struct entry *entry, union entry_state state)
{
	return state.deadline > DEADLINE_MOVED && entry->flow.protocol == IPPROTO_TCP &&
	       (state.flags & (ENTRY_ESTABLISHED | ENTRY_WEAK)) == ENTRY_ESTABLISHED &&
	       entry->flow.via != VIA_HOST;
}

INLINE __be16 backend_port(const struct backend_slot *backend, const struct flow *flow)
{
	return backend->port ? backend->port : flow->destination_port;
}

/* In an entry's `source`, for `dnat`: the flow keeps its client's address. */
enum { CLIENT_AS_SOURCE = SOURCE_SLOTS - 1 };

/* The client's flow as the backend sees it, where `source` is nat.sources[number]. A backend on
 * this host sees the client's own address. */
INLINE void translate_flow(struct flow *to, const struct flow *flow,
			   const struct backend_slot *backend, __u32 number,
			   const struct address *source, __be16 port)
{
	to->source = *source;
	if (backend->flags & BACKEND_LOCAL || number == CLIENT_AS_SOURCE)
		to->source = flow->source;
	to->destination = backend->address;
	to->ports = port | (__u32)backend_port(backend, flow) << 16;
	to->protocol = flow->protocol;
	to->ipv6 = flow->ipv6;
	to->via = 0;
}

/* Both RST flags mark a connection that the balancer ends. Each side's next packet draws a reset.
 */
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
