/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The kernel's test runner feeds a program the same buffer again and again, as the last run left
 * it. This program remakes the buffer as another flow's packet, then jumps to the one measured. */
#include "remake.bpf.h"

__u64 head[HEAD_BYTES / 8];
struct population population;
enum order order;
__u64 sent;

/* Marks that cannot be computed, such as those of replies to translated packets. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct marks);
} tape SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} measured SEC(".maps");

static __always_inline struct marks next_marks(void)
{
	__u64 turn = sent++;

	if (order == ORDER_RANDOM)
		return marks_of(&population, below(scatter(turn), population.flows));
	if (sent == population.flows)
		sent = 0;

	__u32 position = turn;
	struct marks *recorded = order == ORDER_TAPE ? bpf_map_lookup_elem(&tape, &position) : 0;

	return recorded ? *recorded : marks_of(&population, turn);
}

SEC("xdp")
int generate(struct xdp_md *context)
{
	if (remake(context, head, next_marks()))
		bpf_tail_call(context, &measured, 0);
	return XDP_ABORTED;
}

/* Measuring this gives the cost of all but the balancer. */
SEC("xdp")
int baseline(struct xdp_md *context)
{
	return XDP_TX;
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
