// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Stands in for libxdp's xdp-dispatcher.o, and reads back as version 1 of its protocol, which every
 * later libxdp refuses to change. It holds PROGRAMS programs: 1 or 2.
 */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>
#include <xdp/prog_dispatcher.h>

#ifndef PROGRAMS
#define PROGRAMS 1
#endif
#define GO_ON (1U << XDP_PASS | 1U << XDP_DISPATCHER_RETVAL)

/* libxdp writes today's settings into the first map, and reads back the one that is in use. */
struct xdp_dispatcher_config ignored SEC(".data");

static const volatile struct {
	__u8 count;
	__u32 chain_call_actions[MAX_DISPATCHER_ACTIONS];
	__u32 priorities[MAX_DISPATCHER_ACTIONS];
} settings = { PROGRAMS, { GO_ON, GO_ON }, { 10, 50 } };

static __always_inline int empty_slot(struct xdp_md *ctx)
{
	volatile int verdict = XDP_DISPATCHER_RETVAL;

	bpf_xdp_adjust_tail(ctx, 0);
	return verdict;
}

__noinline int prog0(struct xdp_md *ctx)
{
	return empty_slot(ctx);
}

__noinline int prog1(struct xdp_md *ctx)
{
	return empty_slot(ctx);
}

SEC("xdp")
int xdp_dispatcher(struct xdp_md *ctx)
{
	int verdict = prog0(ctx);

	return (1U << verdict) & settings.chain_call_actions[0] ? prog1(ctx) : verdict;
}

SEC("xdp")
int xdp_pass(struct xdp_md *ctx)
{
	return XDP_PASS;
}

__uint(dispatcher_version, 1) SEC(XDP_METADATA_SECTION);
char LICENSE[] SEC("license") = "Dual BSD/GPL";
