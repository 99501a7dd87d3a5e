/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Turns a frame that a balancer has forwarded into a new packet for it. */
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "marks.h"

const volatile struct places places;
const volatile __u32 frame_bytes = HEAD_BYTES;

/* `head` is the start of a template frame. */
static __always_inline bool remake(struct xdp_md *context, const __u64 *head, struct marks marks)
{
	/* Takes off any tunnel header. A frame that has none pays for the same call. */
	if (bpf_xdp_adjust_head(context, (int)(context->data_end - context->data - frame_bytes)))
		return false;

	__u64 *frame = (void *)(long)context->data;

	if ((void *)frame + HEAD_BYTES > (void *)(long)context->data_end)
		return false;
#pragma unroll
	for (int word = 0; word < HEAD_BYTES / 8; word++)
		frame[word] = head[word];
	stamp((__u8 *)frame,
	      (struct places){ places.source, places.target, places.ports, places.key,
			       places.ip_checksum, places.checksum },
	      marks);
	return true;
}
