/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Packets that the balancer sends itself, each in the place of the one that it answers. */
#pragma once

#include "parse.h"
#include "to_tc.h"

/* On each CPU: about 1,000 a second, like Linux's own limit. */
#define ERRORS_PER_TICK 256

/* The source must be one host (RFC 1122, 3.2.2; RFC 4443, 2.4). */
INLINE bool is_answerable(const struct flow *flow)
{
	const struct address *source = &flow->source;

	if (flow->ipv6)
		return source->bytes[0] != 0xff && (source->halves[0] || source->words[2]);
	return source->bytes[12] && source->bytes[12] != 127 && source->bytes[12] < 224;
}

/* Whether the kernel keeps what it knows of the packet, such as that its checksum is unfinished. */
INLINE bool stays_with_kernel(void)
{
	const struct root *root = inner_element(&roots, 0, 0);

	return root && (interface_at(root, this_interface)->generic ||
			interface_at(root, this_interface)->all_by_tc);
}

/* Generic XDP can always send a single packet back. */
INLINE int send_back(struct xdp_md *context, struct cpu *cpu)
{
	const struct root *root = inner_element(&roots, 0, 0);

	cpu->events[EVENT_ANSWERED]++;
	return root && interface_at(root, this_interface)->all_by_tc &&
			       !interface_at(root, this_interface)->generic
		       ? send_by_tc(context, cpu, interface_exit(this_interface))
		       : XDP_TX;
}

INLINE bool turn_around(struct frame frame)
{
	struct ethernet *ethernet = header_at(struct ethernet, frame, 0);
	__u32 sender[2];

	if (!ethernet || ethernet->destination[0] & 1)
		return false;
	copy_mac(sender, ethernet->source);
	copy_mac(ethernet->source, ethernet->destination);
	copy_mac(ethernet->destination, sender);
	return true;
}

/* Moves the link header, with its tags, so many bytes towards the frame's end. */
INLINE bool move_link_header(struct xdp_md *context, struct cpu *cpu, int distance)
{
	__u8 *link = cpu->scratch + SCRATCH_BYTES;
	__u64 link_size = within(cpu->packet.l3 - 1, 32) + 1;

	return !bpf_xdp_load_bytes(context, 0, link, link_size) &&
	       !bpf_xdp_adjust_head(context, distance) &&
	       !bpf_xdp_store_bytes(context, 0, link, link_size);
}

/* Some drivers leave no room at the tail, so the frame grows into the headroom instead. */
INLINE bool resize(struct xdp_md *context, struct cpu *cpu, __u32 size)
{
	int growth = (int)(size - bpf_xdp_get_buff_len(context));

	cpu->padding = 0;
	return !bpf_xdp_adjust_tail(context, growth) ||
	       (growth > 0 && move_link_header(context, cpu, -growth));
}

/* An answer is the first `size` bytes of the scratch buffer, from its transport header on. Fills in
 * its checksum, and returns the field. */
INLINE __u16 *checksum_answer(struct cpu *cpu, __u32 protocol, __u32 size)
{
	const struct flow *flow = &cpu->packet.flow;
	__u16 *checksum = (void *)cpu->scratch +
			  (is_transport(protocol) ? checksum_offset(protocol)
						  : __builtin_offsetof(struct icmp, checksum));

	*checksum = 0;

	__u64 sum = sum_scratch(cpu, size);

	if (protocol != IPPROTO_ICMP)
		sum += sum_pseudo_header(flow, flow->ipv6, protocol, size);
	*checksum = protocol == IPPROTO_UDP ? never_zero(~fold(sum)) : ~fold(sum);
	return checksum;
}

INLINE struct ip_fields answer_fields(const struct packet *packet, __u32 protocol, __u32 size)
{
	return (struct ip_fields){ &packet->flow.destination, &packet->flow.source, size,
				   protocol };
}

/* Sends the answer to the packet's source. */
GLOBAL_FUNC int answer(struct xdp_md *context, struct cpu *cpu, __u32 protocol, __u32 size,
		       __u32 reason)
{
	if (!cpu || !is_answerable(&cpu->packet.flow))
		return drop(reason);

	const struct packet *packet = &cpu->packet;
	bool ipv6 = packet->flow.ipv6;
	__u16 *checksum = checksum_answer(cpu, protocol, size);
	__u32 l4 = packet->l3 + ip_header_size(ipv6);

	/* The kernel will finish this checksum, in the place where the request had its own. */
	if (packet->unfinished && is_transport(protocol) && stays_with_kernel())
		*checksum = fold(sum_pseudo_header(&packet->flow, ipv6, protocol, size));
	if (!resize(context, cpu, l4 + size) ||
	    bpf_xdp_store_bytes(context, l4, cpu->scratch, within(size - 1, SCRATCH_BYTES) + 1) ||
	    !turn_around(frame_of(context)) ||
	    !write_ip(frame_of(context), packet->l3, ipv6, answer_fields(packet, protocol, size)))
		return drop(reason);
	return OUTCOME(send_back(context, cpu), reason);
}

/* RFC 1191 and RFC 8201 for DROP_TOO_BIG, and RFC 2003, 3.1 for DROP_TTL_EXPIRED. */
INLINE struct icmp error_for(enum drop_reason reason, bool ipv6, __u32 mtu)
{
	if (reason == DROP_NO_BACKEND)
		return ipv6 ? (struct icmp){ ICMP6_UNREACHABLE, ICMP6_PORT_UNREACHABLE }
			    : (struct icmp){ ICMP4_UNREACHABLE, ICMP4_PORT_UNREACHABLE };
	if (reason == DROP_TTL_EXPIRED)
		return (struct icmp){ ipv6 ? ICMP6_TIME_EXCEEDED : ICMP4_TIME_EXCEEDED };
	if (!ipv6)
		return (struct icmp){ ICMP4_UNREACHABLE, ICMP4_FRAGMENTATION_NEEDED,
				      .detail = bpf_htonl(mtu) };

	/* A sender ignores a lower one (RFC 8201, 4), so it is not given (RFC 2473, 7.1). */
	return (struct icmp){ ICMP6_TOO_BIG,
			      .detail = bpf_htonl(mtu > IPV6_LEAST_MTU ? mtu : IPV6_LEAST_MTU) };
}

INLINE bool may_send_error(struct cpu *cpu)
{
	return has_transport_header(&cpu->packet) &&
	       rate_limit_allows(&cpu->errors, tick_now(cpu), ERRORS_PER_TICK);
}

/* As much as any receiver must take (RFC 1812, 4.3.2.3; RFC 4443, 2.4). */
INLINE __u32 quote_size(const struct packet *packet)
{
	bool ipv6 = packet->flow.ipv6;
	__u32 room = (ipv6 ? IPV6_LEAST_MTU : IPV4_LEAST_DATAGRAM) - ip_header_size(ipv6) -
		     sizeof(struct icmp);

	return packet->length < room ? packet->length : room;
}

/* An IPv4 packet that allows fragmenting gets too-big as well if we cannot fragment it, since most
 * senders then will. */
GLOBAL_FUNC int answer_error(struct xdp_md *context, struct cpu *cpu, __u32 reason, __u32 mtu)
{
	if (!cpu || !may_send_error(cpu))
		return drop(reason);

	const struct packet *packet = &cpu->packet;
	struct icmp *icmp = (void *)cpu->scratch;
	bool ipv6 = packet->flow.ipv6;
	__u32 quote = quote_size(packet);

	*icmp = error_for(reason, ipv6, mtu);
	if (bpf_xdp_load_bytes(context, packet->l3, icmp + 1, within(quote - 1, SCRATCH_BYTES) + 1))
		return drop(reason);
	return answer(context, cpu, icmp_protocol(ipv6), sizeof(*icmp) + quote, reason);
}

/* RFC 9293, 3.10.7.1. Of the segments that acknowledge nothing, only the SYN of a connection
 * that has no backend is answered. */
GLOBAL_FUNC int answer_reset(struct xdp_md *context, struct cpu *cpu, __u32 reason)
{
	if (!cpu)
		return drop(reason);

	const struct packet *packet = &cpu->packet;
	const struct tcp *tcp = header_at(struct tcp, frame_of(context), packet->l4);
	bool refuses = reason == DROP_NO_BACKEND && is_syn(packet);

	if (!tcp || packet->tcp_flags & TCP_RST || !(refuses || packet->tcp_flags & TCP_ACK))
		return drop(reason);
	*(struct tcp *)cpu->scratch = (struct tcp){
		.ports = port_pair(packet->flow.destination_port, packet->flow.source_port),
		.sequence = refuses ? 0 : tcp->ack,
		.ack = refuses ? bpf_htonl(bpf_ntohl(tcp->sequence) + 1) : 0,
		.words = 5 << 4,
		.flags = TCP_RST | (refuses ? TCP_ACK : 0),
	};
	return answer(context, cpu, IPPROTO_TCP, sizeof(struct tcp), reason);
}

/* As a closed port would: a reset for TCP (RFC 9293, 3.10.7.1), and an ICMP error for UDP. */
INLINE int answer_refusal(struct xdp_md *context, struct cpu *cpu)
{
	const struct packet *packet = &cpu->packet;

	if (packet->flow.protocol == IPPROTO_UDP)
		return answer_error(context, cpu, DROP_NO_BACKEND, 0);
	return has_transport_header(packet) ? answer_reset(context, cpu, DROP_NO_BACKEND)
					    : drop(DROP_NO_BACKEND);
}

/* Any options or extension headers are left out of the reply. */
GLOBAL_FUNC int answer_ping(struct xdp_md *context, struct cpu *cpu)
{
	if (!cpu)
		return XDP_PASS;

	const struct packet *packet = &cpu->packet;
	bool ipv6 = packet->flow.ipv6;
	struct frame frame = frame_of(context);
	struct icmp *icmp = header_at(struct icmp, frame, packet->l4);
	int options = (int)(packet->l4 - packet->l3 - ip_header_size(ipv6));
	__u8 type = ipv6 ? ICMP6_ECHO_REPLY : ICMP4_ECHO_REPLY;

	if (!icmp || !is_answerable(&packet->flow) || !turn_around(frame))
		return XDP_PASS;
	icmp->checksum = never_zero(checksum_update(icmp->checksum, icmp->type, type));
	icmp->type = type;
	if ((options && !move_link_header(context, cpu, options)) ||
	    !write_ip(frame_of(context), packet->l3, ipv6,
		      (struct ip_fields){ &packet->flow.destination, &packet->flow.source,
					  packet_end(packet) - packet->l4, packet->flow.protocol,
					  packet->tos & ~3 }))
		return drop(DROP_NO_HEADROOM);
	return send_back(context, cpu);
}

/* Returns 0 if the packet fits a link with that MTU or only tc can tell, else its outcome. */
INLINE int check_size(struct xdp_md *context, const struct root *root, struct cpu *cpu, __u32 mtu)
{
	if (likely(cpu->packet.length <= mtu) || may_be_batch(root, &cpu->packet))
		return 0;
	return cpu->packet.length <= interface_at(root, this_interface)->mtu
		       ? answer_error(context, cpu, DROP_TOO_BIG, mtu)
		       : drop(DROP_MERGED);
}
