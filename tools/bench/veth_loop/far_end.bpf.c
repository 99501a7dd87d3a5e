/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The far end of a veth pair. It checks each frame that the balancer forwards, and sends it back as
 * a packet of another flow. Once the budget is spent it drops them, which empties the loop. */
#include "../packets_meter/remake.bpf.h"
#include "lane.h"

const volatile struct population population;
const volatile __u32 first_cpu;

struct lane lanes[MAX_LANES];
struct marks tape[MAX_FLOWS];
struct sample samples[MAX_FLOWS];

static __always_inline void check_returned(struct xdp_md *context, struct lane *lane, __u32 size)
{
	__u8 *frame = (void *)(long)context->data;
	__u32 turn = lane->returned;
	__u64 sample = lane->first_flow + turn - lane->first_sampled;

	if (frame + HEAD_BYTES > (__u8 *)(long)context->data_end || size != lane->size ||
	    __builtin_bswap32(*(__u32 *)(frame + places.target)) - lane->lowest_target >=
		    lane->targets) {
		lane->wrong++;
		bpf_xdp_load_bytes(context, 0, lane->wrong_start, SHOWN_BYTES);
	}
	if (turn >= lane->first_sampled && sample < MAX_FLOWS) {
		if (size == sizeof(struct sample))
			bpf_xdp_load_bytes(context, 0, &samples[sample], sizeof(struct sample));
		else
			bpf_xdp_load_bytes(context, 0, &samples[sample], HEAD_BYTES);
	}
	lane->returned = turn + 1;
}

SEC("xdp")
int far_end(struct xdp_md *context)
{
	struct lane *lane = &lanes[context->rx_queue_index != first_cpu];
	__u32 size = context->data_end - context->data;

	if (size == SEED_BYTES)
		lane->seeds++;
	else if (size == HEAD_BYTES || size == sizeof(struct sample))
		check_returned(context, lane, size);
	else /* the balancer's own, such as its probes of tunnels */
		return XDP_DROP;
	if (lane->sent >= lane->budget)
		return XDP_DROP;

	struct population whom = population;
	__u32 flow = flow_at(lane, lane->sent++);
	struct marks marks =
		lane->order == ORDER_TAPE ? tape[flow % MAX_FLOWS] : marks_of(&whom, flow);

	return remake(context, lane->head, marks) ? XDP_TX : XDP_ABORTED;
}

/* For the near end: the cost of all but a balancer. */
SEC("xdp")
int bounce(struct xdp_md *context)
{
	return XDP_TX;
}

/* For the near end: leaves the work to the kernel's network stack. */
SEC("xdp")
int pass(struct xdp_md *context)
{
	return XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
