/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Frames whose headers lie outside the first buffer, where they cannot be read directly. At a jumbo
 * MTU, mlx5 leaves that buffer empty.
 *
 * The first buffer can grow only into the headroom, and the others can shrink only at the frame's
 * end. So the whole frame moves towards its start, and what that leaves at its end is padding. */
#pragma once

#include "nat.h"

/* More than any driver's headroom. */
enum { MOST_PULLED = 512 };

INLINE __u32 direct_size(struct xdp_md *context)
{
	struct frame frame = frame_of(context);

	return frame.end - frame.start;
}

/* It may read on past the copy, which does no harm: the frame itself is parsed afterwards. */
GLOBAL_FUNC int parse_copy(struct cpu *cpu)
{
	return cpu && parse_up_to_transport(
			      (struct frame){ cpu->scratch, cpu->scratch + sizeof(cpu->scratch) },
			      &cpu->packet);
}

/* The host's own connections are left as they came, since moving a frame takes time. */
GLOBAL_FUNC int may_be_ours(const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return false;

	struct packet *packet = &cpu->packet;
	const struct listener_slot *vip = find_vip(root, &packet->flow);
	const __u8 *transport = payload_at(cpu, packet->l4);
	bool ipv6 = packet->flow.ipv6, translates = root->nat.table.array_count;
	__u32 transport_end = packet->l4 + sizeof(struct udp);
	union entry_state state;

	if (packet->kind != PACKET_WHOLE)
		return vip || translates;
	if (packet->flow.protocol == icmp_protocol(ipv6)) {
		enum packet_kind kind = icmp_kind(ipv6, transport[0]);

		return kind == PACKET_ICMP_ERROR
			       ? vip || translates
			       : kind == PACKET_PING && vip && !(vip->serves[0] & VIP_HELD_BY_HOST);
	}
	if (!is_transport(packet->flow.protocol))
		return vip && ipv6 && extension_size(packet->flow.protocol, 0);
	if (packet->parse_error || transport_end > packet_end(packet) ||
	    transport_end > MOST_PULLED)
		return vip != nullptr;
	packet->flow.ports = *(const __u32 *)transport;
	return find_rule(root, &packet->flow) ||
	       (translates && match_reply(root, packet, tick_now(cpu), cpu, &state));
}

INLINE __u32 headers_end(const struct packet *packet)
{
	if (is_transport(packet->flow.protocol))
		return packet->l4 + (packet->flow.protocol == IPPROTO_TCP ? sizeof(struct tcp)
									  : sizeof(struct udp));
	return packet->l4 + sizeof(struct icmp) + sizeof(struct ipv6) + sizeof(struct tcp);
}

GLOBAL_FUNC int move_frame(struct xdp_md *context, struct cpu *cpu, __u32 size, __u32 distance)
{
	if (!cpu || bpf_xdp_adjust_head(context, -(int)distance))
		return false;
	for (__u32 done = 0; done < 0x10000 && done < size; done += SCRATCH_BYTES) {
		__u32 left = size - done;
		__u64 step =
			within((left < SCRATCH_BYTES ? left : SCRATCH_BYTES) - 1, SCRATCH_BYTES) +
			1;

		bpf_xdp_load_bytes(context, done + distance, cpu->scratch, step);
		bpf_xdp_store_bytes(context, done, cpu->scratch, step);
	}
	cpu->padding = distance;
	return true;
}

enum pull_result { HEADERS_READABLE, HEADERS_OF_HOST, HEADERS_TOO_LONG };

INLINE enum pull_result pull_headers(struct xdp_md *context, const struct root *root,
				     struct cpu *cpu)
{
	__u32 size = bpf_xdp_get_buff_len(context), direct = direct_size(context);
	__u32 copied = size < MOST_PULLED ? size : MOST_PULLED;

	if (likely(direct >= copied) ||
	    bpf_xdp_load_bytes(context, 0, cpu->scratch, within(copied - 1, MOST_PULLED) + 1) ||
	    !parse_copy(cpu))
		return HEADERS_READABLE;

	__u32 end = headers_end(&cpu->packet), wanted = end < size ? end : size;

	if (direct >= wanted)
		return HEADERS_READABLE;
	if (!may_be_ours(root, cpu))
		return HEADERS_OF_HOST;
	return move_frame(context, cpu, size, wanted - direct) ? HEADERS_READABLE
							       : HEADERS_TOO_LONG;
}

/* Trimming can free a buffer. mlx5 (Linux 6.12) miscounts that buffer's page if the frame is then
 * dropped, or passed with no buffer but its first. Those frames keep their padding. */
INLINE void trim_padding(struct xdp_md *context, struct cpu *cpu, int action)
{
	if (likely(!cpu->padding))
		return;
	if (action > XDP_PASS ||
	    (action == XDP_PASS && bpf_xdp_get_buff_len(context) > MOST_PULLED))
		bpf_xdp_adjust_tail(context, -(int)cpu->padding);
	cpu->padding = 0;
}
