// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Loaded and never run, to learn whether libxdp's dispatcher can hold a program that resizes
 * packets. See user/dataplane/dispatcher.h. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

SEC("xdp")
int ringlb_resize(struct xdp_md *ctx)
{
	return bpf_xdp_adjust_head(ctx, 0) ? XDP_ABORTED : XDP_PASS;
}
