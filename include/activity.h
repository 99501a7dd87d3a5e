/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* When each UDP flow, and each client of `steer: client`, last sent a packet.
 *
 * Neither has a SYN to say that it is new, and a ring at rest keeps no entries. So their packets
 * leave a time stamp in one array, by hash. It has no keys and cannot fill up: a new flow that
 * shares a cell with an active one only looks old, and stays with its arc's old owner. */
#pragma once

#include "root.h"

#define ACTIVITY_CELLS (1 << 22)

struct activity {
	__u16 cells[ACTIVITY_CELLS];   /* 0: never */
	__u16 backends[BACKEND_SLOTS]; /* when each was last sent UDP; see backends/udp_watch.h */
};

INLINE __u32 client_cell(__u32 position)
{
	return position % ACTIVITY_CELLS;
}

/* Under `steer: client`, the position says nothing of the ports. */
INLINE __u32 flow_cell(__u32 position, const struct flow *flow)
{
	return (position ^ flow->ports * 0x9e3779b1U >> 10) % ACTIVITY_CELLS;
}

/* A stamp counts pairs of ticks. It is odd, so it changes about once a second, and it wraps after
 * nearly ten hours. */
INLINE __u16 activity_stamp(__u32 now)
{
	return now / 2 | 1;
}

/* stamp_is_within() may say yes for this many ticks too long. */
enum { STAMP_ROUNDING = 8 };

/* It errs towards yes, and allows for a stamp from a CPU whose clock is a tick ahead. */
INLINE bool stamp_is_within(__u16 stamp, __u32 now, __u32 timeout)
{
	return stamp && 2U * (__u16)(activity_stamp(now) + 2 - stamp) <= timeout + STAMP_ROUNDING;
}

/* The key of a client's entry in the table of tracked flows. Services that select the same backends
 * share it, whatever their VIPs, ports and protocols. */
INLINE void client_key(struct flow *key, const struct flow *flow, __u64 selection)
{
	key->source = flow->source;
	key->destination.halves[0] = 0;
	key->destination.halves[1] = selection;
	key->rest = 0;
	key->ipv6 = flow->ipv6;
}

INLINE bool is_client_key(const struct flow *key)
{
	return !key->protocol;
}

INLINE __u64 selection_of_key(const struct flow *key)
{
	return key->destination.halves[1];
}
