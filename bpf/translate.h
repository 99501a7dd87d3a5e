/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Rewrites a packet's addresses and ports from one flow to another. */
#pragma once

#include "headers.h"

/* Fragments from many clients would otherwise meet at the backend with one source and equal IDs. */
INLINE void shift_fragment_id(struct frame frame, const struct packet *packet, __u16 shift)
{
	if (!packet->flow.ipv6) {
		struct ipv4 *ip = header_at(struct ipv4, frame, packet->l3);

		if (ip) {
			ip->checksum =
				checksum_update(ip->checksum, ip->id, (__u16)(ip->id + shift));
			ip->id += shift;
		}
		return;
	}

	struct ipv6_extension *fragment =
		header_at(struct ipv6_extension, frame, packet->fragment_header);

	if (fragment)
		fragment->id += shift * 0x10001U;
}

INLINE void write_addresses(struct frame frame, __u32 l3, bool ipv6, const struct flow *to)
{
	if (ipv6) {
		struct ipv6 *ip = header_at(struct ipv6, frame, l3);

		if (ip) {
			ip->source = to->source;
			ip->destination = to->destination;
		}
		return;
	}

	struct ipv4 *ip = header_at(struct ipv4, frame, l3);

	if (ip) {
		ip->checksum = checksum_update(ip->checksum, (__u64)ip->source + ip->destination,
					       sum_addresses(to, false));
		ip->source = to->source.words[3];
		ip->destination = to->destination.words[3];
	}
}

/* The transport header may end before its checksum, as it can in an ICMP error's quote. */
INLINE void write_ports(struct frame frame, __u32 l4, __u32 end, bool ipv6, const struct flow *from,
			const struct flow *to, bool unfinished)
{
	__u32 offset = l4 + checksum_offset(from->protocol), *ports = header_at(__u32, frame, l4);
	__u16 *checksum = header_at(__u16, frame, offset);
	__u64 removed = sum_addresses(from, ipv6), added = sum_addresses(to, ipv6);

	if (ports)
		*ports = to->ports;
	opaque(checksum); /* or clang repeats the bounds check, which Linux 6.1 cannot follow */
	if (!checksum || offset + sizeof(*checksum) > end)
		return;
	if (unlikely(unfinished))
		*checksum = ~checksum_update(~*checksum, removed, added);
	else if (from->protocol == IPPROTO_TCP)
		*checksum = checksum_update(*checksum, removed + from->ports, added + to->ports);
	else if (*checksum)
		*checksum = never_zero(
			checksum_update(*checksum, removed + from->ports, added + to->ports));
}

/* The sum that an ICMP message's checksum covers. */
INLINE __u64 sum_icmp(struct xdp_md *context, struct cpu *cpu)
{
	const struct packet *packet = &cpu->packet;
	__u32 addresses = packet->l3 + __builtin_offsetof(struct ipv6, source);

	return (__u64)sum_frame(context, cpu, packet->l4, packet_end(packet)) +
	       (packet->flow.ipv6
			? sum_frame(context, cpu, addresses, packet->l3 + sizeof(struct ipv6))
			: 0);
}

/* RFC 5508: the quoted packet travelled the other way, and is put back as its sender knew it. */
GLOBAL_FUNC int translate_icmp_error(struct xdp_md *context, struct cpu *cpu, const struct flow *to)
{
	if (!cpu || !to)
		return 0;

	const struct packet *packet = &cpu->packet;
	__u64 before = sum_icmp(context, cpu);
	struct flow *quoted = (void *)cpu->scratch, *restored = quoted + 1;
	struct frame frame = frame_of(context);
	bool ipv6 = packet->flow.ipv6;

	flow_reverse(quoted, &packet->flow);
	flow_reverse(restored, to);
	write_addresses(frame, packet->l3, ipv6, to);
	write_addresses(frame, packet->l4 + sizeof(struct icmp), ipv6, restored);
	write_ports(frame, packet->quoted_l4, packet_end(packet), ipv6, quoted, restored, false);

	__u64 after = sum_icmp(context, cpu);
	struct icmp *icmp = header_at(struct icmp, frame_of(context), packet->l4);

	if (icmp)
		icmp->checksum = checksum_update(icmp->checksum, before, after);
	return 0;
}

/* Does nothing to an ICMP error. A call from here would not fit the stack on Linux 6.1. */
INLINE void translate(struct xdp_md *context, const struct root *root, struct cpu *cpu,
		      const struct flow *to, bool by_tc)
{
	const struct packet *packet = &cpu->packet;

	if (unlikely(packet->kind == PACKET_ICMP_ERROR))
		return;
	if (packet->unfinished)
		finish_checksum(context, root, cpu, by_tc);

	struct frame frame = frame_of(context);
	bool ipv6 = packet->flow.ipv6;

	write_addresses(frame, packet->l3, ipv6, to);
	if (likely(has_transport_header(packet)))
		write_ports(frame, packet->l4, packet_end(packet), ipv6, &packet->flow, to,
			    packet->unfinished);
	if (unlikely(packet->kind != PACKET_WHOLE))
		shift_fragment_id(frame, packet,
				  packet->flow.destination_port ^ to->source_port ^
					  packet->flow.source_port);
}

/* For tc. Its helpers know whether the checksum is finished, which the packet does not tell. */
INLINE void translate_skb(struct __sk_buff *skb, const struct packet *packet, const struct flow *to)
{
	__u32 field = packet->l4 + checksum_offset(to->protocol);
	__u64 flags = to->protocol == IPPROTO_UDP ? BPF_F_MARK_MANGLED_0 : 0;
	bool ipv6 = packet->flow.ipv6;

	if (has_transport_header(packet)) {
		bpf_l4_csum_replace(skb, field, fold(sum_addresses(&packet->flow, ipv6)),
				    fold(sum_addresses(to, ipv6)),
				    flags | BPF_F_PSEUDO_HDR | sizeof(__u16));
		bpf_l4_csum_replace(skb, field, packet->flow.ports, to->ports,
				    flags | sizeof(__u32));
		bpf_skb_store_bytes(skb, packet->l4, &to->ports, sizeof(to->ports), 0);
	}
	write_addresses(frame_of(skb), packet->l3, ipv6, to);
}
