/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Starts each connection with a PROXY v2 header, at no cost to its later packets.
 *
 * The backend gets the SYN with its sequence number lowered by the header's size. The header then
 * fills exactly that gap, so no later number needs translating. The client's segments that start at
 * its first byte carry it, which the handshake's ACK does too, so TCP's own retransmissions make up
 * for a loss. The entry counts as established once the backend has acknowledged the header. Until
 * then its `ack` is the number of the client's first byte. */
#pragma once

#include "answer.h"
#include "nat_entry.h"

/* Before that, this flag says that the backend has the connection, but not the header. */
enum { ENTRY_HEADER_MISSED = ENTRY_REPLIED };

struct proxy_header {
	__u8 signature[12];
	__u8 version_command, family_protocol;
	__be16 length;
	__be32 words[9]; /* the source and destination addresses, and then their ports */
};

INLINE __u32 proxy_header_size(bool ipv6)
{
	return __builtin_offsetof(struct proxy_header, words) + (ipv6 ? 36 : 12);
}

INLINE void write_proxy_header(struct proxy_header *header, const struct flow *flow)
{
	enum { VERSION_2_PROXY = 0x21, TCP_OVER_IPV4 = 0x11, TCP_OVER_IPV6 = 0x21 };

	__builtin_memcpy(header->signature, "\r\n\r\n\0\r\nQUIT\n", sizeof(header->signature));
	header->version_command = VERSION_2_PROXY;
	header->family_protocol = flow->ipv6 ? TCP_OVER_IPV6 : TCP_OVER_IPV4;
	header->length = bpf_htons(proxy_header_size(flow->ipv6) -
				   __builtin_offsetof(struct proxy_header, words));
	__builtin_memcpy(header->words, flow, sizeof(header->words));
	if (!flow->ipv6) {
		header->words[0] = flow->source.words[3];
		header->words[1] = flow->destination.words[3];
		header->words[2] = flow->ports;
	}
}

/* Makes the packet its `headers` bytes of IP and TCP headers, then a PROXY header unless it is a
 * SYN, and then so much of its data. Together they must fit IPV6_LEAST_MTU. The headers stay where
 * they are, since the kernel may know the offset of an unfinished checksum. */
GLOBAL_FUNC int splice_proxy_header(struct xdp_md *context, struct cpu *cpu, __u32 headers,
				    __u32 data)
{
	if (!cpu)
		return false;

	struct packet *packet = &cpu->packet;
	__u32 added = is_syn(packet) ? 0 : proxy_header_size(packet->flow.ipv6);
	__u32 length = headers + added + data;

	if (bpf_xdp_load_bytes(context, packet->l3, cpu->scratch,
			       within(headers - 1, SCRATCH_BYTES) + 1))
		return false;
	write_proxy_header((void *)cpu->scratch + within(headers, SCRATCH_BYTES), &packet->flow);
	if (data && bpf_xdp_load_bytes(context, packet->l3 + headers,
				       cpu->scratch + within(headers + added, SCRATCH_BYTES),
				       within(data - 1, SCRATCH_BYTES) + 1))
		return false;
	packet->length = length;
	return resize(context, cpu, packet->l3 + length) &&
	       !bpf_xdp_store_bytes(context, packet->l3, cpu->scratch,
				    within(length - 1, SCRATCH_BYTES) + 1);
}

INLINE void write_ip_length(struct frame frame, const struct packet *packet)
{
	if (packet->flow.ipv6) {
		struct ipv6 *ip = header_at(struct ipv6, frame, packet->l3);

		if (ip)
			ip->payload_length = bpf_htons(packet->length - sizeof(*ip));
		return;
	}

	struct ipv4 *ip = header_at(struct ipv4, frame, packet->l3);

	if (ip) {
		ip->checksum = checksum_update(ip->checksum, ip->length, bpf_htons(packet->length));
		ip->length = bpf_htons(packet->length);
	}
}

/* The sum that the segment's checksum covers. Linux 6.1's stack has room for these steps only as
 * functions side by side. */
GLOBAL_FUNC int sum_segment(struct xdp_md *context, struct cpu *cpu)
{
	if (!cpu)
		return 0;

	const struct packet *packet = &cpu->packet;
	__u32 sum = sum_frame(context, cpu, packet->l4, packet_end(packet));

	return (int)fold(sum + sum_transport_pseudo_header(packet, packet->flow.ipv6));
}

/* Moves the spliced segment to the header's sequence number, which is before `first_byte`. It loses
 * its FIN if it has lost its data. */
GLOBAL_FUNC int renumber_segment(struct xdp_md *context, struct cpu *cpu, __u32 first_byte,
				 __u32 has_data)
{
	struct tcp *tcp = cpu ? header_at(struct tcp, frame_of(context), cpu->packet.l4) : nullptr;

	if (!cpu || !tcp)
		return 0;

	const struct packet *packet = &cpu->packet;

	tcp->sequence =
		bpf_htonl(first_byte - proxy_header_size(packet->flow.ipv6) - is_syn(packet));
	if (!has_data)
		tcp->flags &= ~TCP_FIN;
	write_ip_length(frame_of(context), packet);
	return 0;
}

/* From the sum_segment() before and after, so that a wrong checksum stays wrong. */
GLOBAL_FUNC int update_segment_checksum(struct xdp_md *context, struct cpu *cpu, __u32 before,
					__u32 after)
{
	struct tcp *tcp = cpu ? header_at(struct tcp, frame_of(context), cpu->packet.l4) : nullptr;

	if (!cpu || !tcp)
		return 0;

	const struct packet *packet = &cpu->packet;

	tcp->checksum = packet->unfinished
				? fold(sum_transport_pseudo_header(packet, packet->flow.ipv6))
				: checksum_update(tcp->checksum, before, after);
	return 0;
}

/* For a client's packet, until the entry is established. A SYN loses any Fast Open data, which
 * would come before the header; the client sends that again. A segment that has no room for the
 * header makes way for it only when the backend is known to have missed it. */
GLOBAL_FUNC int add_proxy_header(struct xdp_md *context, const struct root *root, struct cpu *cpu,
				 struct entry *entry)
{
	if (!root || !cpu || !entry)
		return 0;

	const struct packet *packet = &cpu->packet;
	const struct tcp *tcp = header_at(struct tcp, frame_of(context), packet->l4);

	if (!tcp || packet->kind != PACKET_WHOLE || packet->tcp_flags & TCP_RST)
		return 0;
	if (is_syn(packet))
		entry->ack = bpf_ntohl(tcp->sequence) + 1;

	__u32 mtu = path_to(root, backend_at(root, packet->backend))->mtu;
	__u32 room = (mtu && mtu < IPV6_LEAST_MTU ? mtu : IPV6_LEAST_MTU) -
		     proxy_header_size(packet->flow.ipv6);
	bool fits = bpf_ntohl(tcp->sequence) == entry->ack && packet->length <= room;
	__u32 headers = packet->l4 - packet->l3 + (tcp->words >> 4) * 4;

	if (!fits && !is_syn(packet) && !(state_of(entry).flags & ENTRY_HEADER_MISSED))
		return 0;

	__u32 before = sum_segment(context, cpu);

	if (!splice_proxy_header(context, cpu, headers, fits ? packet->length - headers : 0))
		return 0;
	renumber_segment(context, cpu, entry->ack, fits);
	return update_segment_checksum(context, cpu, before, sum_segment(context, cpu));
}

/* The client must not see that the backend has acknowledged less than its first byte. */
GLOBAL_FUNC int raise_ack(struct xdp_md *context, struct cpu *cpu, __u32 first_byte)
{
	struct tcp *tcp = cpu ? header_at(struct tcp, frame_of(context), cpu->packet.l4) : nullptr;

	if (!cpu || !tcp)
		return 0;
	if (!cpu->packet.unfinished)
		tcp->checksum = checksum_update(tcp->checksum, tcp->ack, bpf_htonl(first_byte));
	tcp->ack = bpf_htonl(first_byte);
	return 0;
}

INLINE void raise_ack_in_skb(struct __sk_buff *skb, const struct packet *packet, __u32 first_byte)
{
	__u32 field = packet->l4 + __builtin_offsetof(struct tcp, ack);
	__be32 old, new = bpf_htonl(first_byte);

	if (bpf_skb_load_bytes(skb, field, &old, sizeof(old)))
		return;
	bpf_l4_csum_replace(skb, packet->l4 + checksum_offset(IPPROTO_TCP), old, new, sizeof(new));
	bpf_skb_store_bytes(skb, field, &new, sizeof(new), 0);
}
