/* What the far end's XDP program shares with the process that drives it. */
#pragma once

#include "../packets_meter/marks.h"

enum {
	MAX_LANES = 2,
	MAX_FLOWS = 1 << 17,
	TUNNEL_BYTES = 20,
	SHOWN_BYTES = 42,
	/* A frame of this size is no answer of the balancer's: it joins the loop. */
	SEED_BYTES = HEAD_BYTES + 64,
};

/* A frame as the balancer sent it. */
struct sample {
	__u8 bytes[HEAD_BYTES + TUNNEL_BYTES];
};

/* One CPU's part of a run. As behind a NIC's queues, each CPU has flows of its own. */
struct __attribute__((aligned(128))) lane {
	__u64 head[HEAD_BYTES / 8];
	__u32 first_flow, flows;
	enum order order;
	__u32 budget; /* packets to send */

	/* Every frame must return with this size, and a destination in this range (host order). */
	__u32 size, lowest_target, targets;
	/* The last frames are kept, from samples[first_flow] on. */
	__u32 first_sampled;

	__u32 seeds, sent, returned, wrong;
	__u8 wrong_start[SHOWN_BYTES]; /* of the last such frame */
};

/* The flow of a lane's packet number `turn`. Under ORDER_TAPE, its place on the tape. */
static inline __u32 flow_at(const struct lane *lane, __u32 turn)
{
	return lane->first_flow + (lane->order == ORDER_RANDOM ? below(scatter(turn), lane->flows)
							       : turn % lane->flows);
}
