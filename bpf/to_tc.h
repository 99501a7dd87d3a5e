/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Passes a packet that XDP cannot send to the tc program of tc_send.h.
 *
 * Not every driver carries XDP's metadata, so the order goes in the frame, as a mark in the place
 * of its destination MAC address. The host takes no frame with such an address for itself. */
#pragma once

#include "headers.h"

enum {
	MARK_PREFIX = 0x626c72, /* a locally administered unicast address */
	MARK_CHECK = 5,
	SENT_BY_BALANCER = 0x726c, /* in tc_index, which tells these packets from the host's own */
};

union mark {
	struct {
		__u64 prefix : 24, check : 3;
		__u64 exit : 18;  /* see interface_exit() */
		__u64 batch : 1;  /* see defer_to_tc(); `exit` is the interface that it came by */
		__u64 tagged : 1; /* XDP has written a VLAN tag */
	};
	__u8 mac[8];
};
static_assert(BACKEND_SLOTS + INTERFACE_SLOTS <= 1 << 18, "every exit has a number");

/* The tc program knows a way out by its backend's number, or by this for an attached interface. */
INLINE __u32 interface_exit(__u32 interface)
{
	return BACKEND_SLOTS + interface;
}

INLINE bool is_mark(union mark mark)
{
	return mark.prefix == MARK_PREFIX && mark.check == MARK_CHECK;
}

/* Random for each load of the program. Its remainder by INTERFACE_SLOTS is `this_interface`. */
const volatile __u32 this_load;

INLINE bool arrives_marked(struct xdp_md *context)
{
	const union mark *direct = header_at(union mark, frame_of(context), 0);
	union mark mark = { 0 };

	if (likely(direct))
		return is_mark(*direct);
	return !bpf_xdp_load_bytes(context, 0, mark.mac, ETH_ALEN) && is_mark(mark);
}

/* The tc program would obey a mark from the wire, so that is dropped. But while this program is
 * being replaced under libxdp's dispatcher, it also sees what the other one has just marked. */
INLINE int judge_marked(struct cpu *cpu)
{
	__u32 difference = cpu->marked_by ^ this_load;
	bool by_other_load = cpu->marked_by && difference && !(difference % INTERFACE_SLOTS);

	cpu->marked_by = 0;
	return by_other_load ? XDP_PASS : drop(DROP_MALFORMED);
}

INLINE bool goes_by_tc(const struct root *root, struct next_hop hop)
{
	return unlikely(interface_at(root, this_interface)->all_by_tc ||
			(hop.interface != this_interface && hop.refuses_frames));
}

INLINE int mark_frame(struct xdp_md *context, struct cpu *cpu, __u32 exit, bool batch)
{
	struct ethernet *ethernet = header_at(struct ethernet, frame_of(context), 0);

	if (!ethernet)
		return drop(DROP_TRUNCATED);

	union mark mark = { .prefix = MARK_PREFIX,
			    .check = MARK_CHECK,
			    .exit = exit,
			    .batch = batch,
			    .tagged = is_vlan(ethernet->type) };

	if (!batch)
		copy_mac(ethernet->source, ethernet->destination);
	copy_mac(ethernet->destination, mark.mac);
	cpu->marked_by = this_load;
	return PASS_TO_TC;
}

/* For a frame that is ready to leave. Its next hop travels in the place of its source. */
INLINE int send_by_tc(struct xdp_md *context, struct cpu *cpu, __u32 exit)
{
	return mark_frame(context, cpu, exit, false);
}

/* Generic XDP also gets batches of segments, from GRO or a sender's TSO, and is not told which
 * packets those are. A batch's checksum is left unfinished. */
INLINE bool may_be_batch(const struct root *root, const struct packet *packet)
{
	const struct interface *arrival = interface_at(root, this_interface);

	return unlikely(arrival->all_by_tc) && arrival->generic && packet->kind == PACKET_WHOLE &&
	       (packet->unfinished || packet->length > arrival->mtu);
}

/* Leaves the check of its size, and its new headers, to tc, which knows the segments. In generic
 * mode tc runs next on this CPU, so it finds the packet's fate in struct cpu. */
INLINE int defer_to_tc(struct xdp_md *context, struct cpu *cpu)
{
	return mark_frame(context, cpu, interface_exit(this_interface), true);
}
