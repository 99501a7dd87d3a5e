/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The state that outlasts a swap of the root. */
#pragma once

#include "counters.h"
#include "packet.h"

#define SCRATCH_BYTES 2048

/* Lets so many things happen in each tick. */
struct rate_limit {
	__u32 tick, used;
};

/* What a new NAT entry should have, if it can. */
struct port_wish {
	__be16 port; /* 0: any */
	__u8 source;
	bool keeps_source; /* even if it gets another port */
};

/* One for each CPU, and a last one for the controller's probes. */
struct cpu {
	__u32 trace_until;   /* a tick; 0 when nobody traces */
	__u16 captured;	     /* the packet in hand is being traced */
	__u16 padding;	     /* bytes that bpf/split_frames.h has added to it */
	__u32 jiffies, tick; /* the clock, as last read */
	struct rate_limit errors, samples;
	struct packet packet;
	struct flow translated; /* what NAT makes of the packet's flow */
	struct flow client;	/* of a NAT reply */
	struct tunnel tunnel;
	struct port_wish last_port; /* of the NAT entry that the packet replaces */
	__u8 pad[60];
	__u64 drops[COUNTER_SLOTS];
	__u64 events[COUNTER_SLOTS];
	__u8 scratch[2 * SCRATCH_BYTES]; /* the second half lets a masked offset read on */
	struct trace_event trace;
	__u32 last_path;
	__u32 marked_by;			     /* see bpf/to_tc.h */
	struct traffic services[INLINE_SERVICES][2]; /* by enum direction */
	struct traffic backends[INLINE_BACKENDS];
	struct traffic opened[INLINE_BACKENDS / 2];
};
static_assert(sizeof(struct cpu) % 64 == 0, "CPUs share no cache line");

/* An IPv4 packet that allows fragmenting and does not fit its tunnel, on its way to the controller.
 */
struct oversized {
	struct tunnel tunnel;
	__u32 mtu, length;
	__u8 packet[1 << 14];
};

#define CURSOR_SLOTS 4096

struct shared {
	/* These two stay first in every layout: a binary finds its instance by them. */
	__u64 instance;
	__u64 version;
	__u32 fragmenting_until; /* a tick, which a live controller keeps ahead */
	__u32 last_untracked; /* the tick of the last failed insert, which restarts every clock */
	__u32 settling_until; /* the controller is about to settle arcs */
	__u32 traces_lost;
	struct trace_filter filter;
	__u32 cursors[CURSOR_SLOTS]; /* by backend: NAT reuses a port as late as it can */
	/* For `steer: quic`. See include/quic.h and bpf/quic_nat.h. */
	__u32 named_until[BACKEND_SLOTS]; /* a tick */
	__u8 id_lengths[BACKEND_SLOTS];
	__u64 id_lengths_seen;		  /* a bit for each */
	__s32 connections[BACKEND_SLOTS]; /* see include/connections.h */
};
