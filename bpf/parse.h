/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* From a frame to a struct packet. Parsing never drops: a packet is the host's until known to be
 * ours.
 *
 * With `plain` set, each function gives up on anything but a whole, sound TCP or UDP packet without
 * tags, options or extensions. The compiler then leaves out the rest, and offsets are constants. */
#pragma once

#include "checksum.h"

enum { MOST_VLAN_TAGS = 2, MOST_EXTENSIONS = 8 };

INLINE void set_fragment(struct packet *packet, __u32 id, __u32 offset, bool more)
{
	if (!offset && !more)
		return;
	packet->kind = offset ? PACKET_LATER_FRAGMENT : PACKET_FIRST_FRAGMENT;
	packet->fragment_id = id;
	packet->fragment_size = packet_end(packet) - packet->l4;
	packet->datagram_size = more ? 0 : offset + packet->fragment_size;
}

INLINE void read_ipv4_flow(struct flow *flow, const struct ipv4 *ip)
{
	flow->source = address_from_ipv4(ip->source);
	flow->destination = address_from_ipv4(ip->destination);
	flow->protocol = ip->protocol;
}

INLINE void read_ipv6_flow(struct flow *flow, const struct ipv6 *ip)
{
	flow->source = ip->source;
	flow->destination = ip->destination;
	flow->protocol = ip->next;
	flow->ipv6 = true;
}

INLINE bool parse_ipv4(struct frame frame, struct packet *packet, bool plain)
{
	const struct ipv4 *ip = header_at(struct ipv4, frame, packet->l3);
	const __be16 fragmented = bpf_htons(IPV4_MORE_FRAGMENTS | IPV4_FRAGMENT_OFFSET);

	if (!ip || (plain && unlikely(ip->version_words != 0x45 || ip->fragment & fragmented)))
		return false;
	read_ipv4_flow(&packet->flow, ip);
	packet->tos = ip->tos;
	packet->length = bpf_ntohs(ip->length);
	packet->l4 = packet->l3 + sizeof(*ip);
	if (plain)
		return fold(sum_ipv4(ip)) == 0xffff;

	__u32 fragment = bpf_ntohs(ip->fragment), words = ip->version_words & 0xf;

	if (ip->version_words >> 4 != 4 || words < 5) {
		packet->parse_error = DROP_MALFORMED;
		return true;
	}
	packet->l4 = packet->l3 + 4 * words;
	set_fragment(packet, ip->id | ip->protocol << 16, (fragment & IPV4_FRAGMENT_OFFSET) * 8,
		     fragment & IPV4_MORE_FRAGMENTS);
	return true;
}

/* Returns the header's size by its own rule (RFC 8200, RFC 4302), or 0 if it is no extension. */
INLINE __u32 extension_size(__u8 type, __u8 length)
{
	switch (type) {
	case IPPROTO_HOPOPTS:
	case IPPROTO_ROUTING:
	case IPPROTO_DSTOPTS:
		return (length + 1) * 8;
	case IPPROTO_AH:
		return (length + 2) * 4;
	case IPPROTO_FRAGMENT:
		return 8;
	default:
		return 0;
	}
}

/* Steps over one extension header. Returns whether there may be another. */
INLINE bool skip_extension(struct frame frame, struct packet *packet)
{
	const struct ipv6_extension *extension =
		header_at(struct ipv6_extension, frame, packet->l4);
	__u8 type = packet->flow.protocol;
	__u32 size = extension ? extension_size(type, extension->length) : 0;

	/* With segments left, the destination in the header is not the packet's last. */
	if (!size || packet->l4 + size > HEADER_REACH / 2 ||
	    (type == IPPROTO_ROUTING && extension->segments_left))
		return false;
	packet->flow.protocol = extension->next;
	packet->l4 += size;
	if (type == IPPROTO_FRAGMENT) {
		packet->fragment_header = packet->l4 - size;
		set_fragment(packet, extension->id, bpf_ntohs(extension->fragment) & ~7,
			     extension->fragment & bpf_htons(1));
	}
	return packet->kind != PACKET_LATER_FRAGMENT;
}

INLINE bool parse_ipv6(struct frame frame, struct packet *packet, bool plain)
{
	const struct ipv6 *ip = header_at(struct ipv6, frame, packet->l3);

	if (!ip)
		return false;

	__u32 first_word = bpf_ntohl(ip->first_word);

	read_ipv6_flow(&packet->flow, ip);
	packet->tos = first_word >> 20;
	packet->length = sizeof(*ip) + bpf_ntohs(ip->payload_length);
	packet->l4 = packet->l3 + sizeof(*ip);
	if (plain)
		return first_word >> 28 == 6;
	if (first_word >> 28 != 6)
		packet->parse_error = DROP_MALFORMED;
#pragma unroll /* Linux 6.1 refuses the loop that clang makes of this */
	for (int i = 0; i < MOST_EXTENSIONS; i++) {
		fence(); /* offsets in registers would keep the verifier's states apart */
		if (!skip_extension(frame, packet))
			break;
	}
	fence();
	return true;
}

INLINE bool parse_ip(struct frame frame, struct packet *packet, bool ipv6, bool plain)
{
	return ipv6 ? parse_ipv6(frame, packet, plain) : parse_ipv4(frame, packet, plain);
}

/* Returns the EtherType after any VLAN tags. */
INLINE __be16 parse_ethernet(struct frame frame, struct packet *packet)
{
	const struct ethernet *ethernet = header_at(struct ethernet, frame, 0);
	__be16 type = ethernet ? ethernet->type : 0;

	packet->l3 = sizeof(*ethernet);
	for (int i = 0; i < MOST_VLAN_TAGS; i++) {
		const struct vlan_tag *tag = header_at(struct vlan_tag, frame, packet->l3);

		if (!tag || !is_vlan(type))
			break;
		packet->vlan = i || type != bpf_htons(ETH_P_8021Q)
				       ? VLAN_STACKED
				       : tag->control & bpf_htons(VLAN_ID_MASK);
		packet->l3 += sizeof(*tag);
		type = tag->type;
	}
	return type;
}

INLINE bool is_transport(__u8 protocol)
{
	return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP;
}

/* Reads a TCP or UDP header. Returns why it is unsound, if it is. */
INLINE enum drop_reason parse_transport(struct frame frame, struct packet *packet, __u16 *checksum)
{
	__s64 room = (__s64)packet_end(packet) - packet->l4;

	if (packet->flow.protocol == IPPROTO_TCP) {
		const struct tcp *tcp = header_at(struct tcp, frame, packet->l4);

		if (!tcp || unlikely(room < (__s64)sizeof(*tcp)))
			return DROP_TRUNCATED;
		packet->flow.ports = tcp->ports;
		packet->tcp_flags = tcp->flags;
		*checksum = tcp->checksum;
		return likely(tcp->words >= 5 << 4 && (__s64)(tcp->words >> 4) * 4 <= room)
			       ? DROP_NONE
			       : DROP_MALFORMED;
	}

	const struct udp *udp = header_at(struct udp, frame, packet->l4);

	if (!udp || unlikely(room < (__s64)sizeof(*udp)))
		return DROP_TRUNCATED;
	packet->flow.ports = udp->ports;
	*checksum = udp->checksum;
	if (unlikely(bpf_ntohs(udp->length) < sizeof(*udp)))
		return DROP_MALFORMED;
	return likely(bpf_ntohs(udp->length) <= room || packet->kind == PACKET_FIRST_FRAGMENT)
		       ? DROP_NONE
		       : DROP_TRUNCATED;
}

/* What is known of a plain packet when its code is compiled. */
struct packet_shape {
	bool ipv6;
	__u8 protocol; /* 0: TCP or UDP */
};

INLINE __u32 plain_l4(struct packet_shape shape)
{
	return sizeof(struct ethernet) + ip_header_size(shape.ipv6);
}

/* Checks once that the frame has room for the headers of such a packet. */
INLINE bool prove_headers(struct frame *frame, struct packet_shape shape)
{
	__u32 size = plain_l4(shape) +
		     (shape.protocol == IPPROTO_TCP ? sizeof(struct tcp) : sizeof(struct udp));

	if (!bytes_at(*frame, 0, size))
		return false;
	frame->proven = size > frame->proven ? size : frame->proven;
	return true;
}

/* The flow that the packet has if it turns out to be plain, and of that shape. */
INLINE bool peek_flow(struct frame *frame, struct flow *flow, struct packet_shape shape)
{
	if (!prove_headers(frame, shape))
		return false;
	if (shape.ipv6)
		read_ipv6_flow(flow, header_at(struct ipv6, *frame, sizeof(struct ethernet)));
	else
		read_ipv4_flow(flow, header_at(struct ipv4, *frame, sizeof(struct ethernet)));
	flow->ports = *header_at(__u32, *frame, plain_l4(shape));
	flow->protocol = shape.protocol ?: flow->protocol;
	return true;
}

/* The caller has seen the protocol, if the shape names one. */
INLINE bool parse_plain(struct frame frame, struct packet *packet, struct packet_shape shape)
{
	__u16 checksum = 0;

	packet->l3 = sizeof(struct ethernet);
	if (!parse_ip(frame, packet, shape.ipv6, true))
		return false;
	packet->flow.protocol = shape.protocol ?: packet->flow.protocol;
	if (!is_transport(packet->flow.protocol) || parse_transport(frame, packet, &checksum) ||
	    packet_end(packet) > (__u64)(frame.end - frame.start))
		return false;
	packet->unfinished = looks_unfinished(packet, shape.ipv6, checksum);
	return true;
}

INLINE enum packet_kind icmp_kind(bool ipv6, __u8 type)
{
	if (type == (ipv6 ? ICMP6_ECHO : ICMP4_ECHO))
		return PACKET_PING;
	if (ipv6 ? type >= ICMP6_UNREACHABLE && type <= ICMP6_BAD_PARAMETER
		 : type == ICMP4_UNREACHABLE || type == ICMP4_TIME_EXCEEDED ||
			    type == ICMP4_BAD_PARAMETER)
		return PACKET_ICMP_ERROR;
	return PACKET_FOREIGN;
}

/* Gives an ICMP error the flow that it concerns. The quoted ports are enough (RFC 792). */
GLOBAL_FUNC int parse_quote(struct xdp_md *context, struct packet *packet, struct packet *quote)
{
	struct frame frame = frame_of(context);

	if (!packet || !quote)
		return false;
	*quote = (struct packet){ .l3 = packet->l4 + sizeof(struct icmp) };
	if (!parse_ip(frame, quote, packet->flow.ipv6, false))
		return false;

	const __u32 *ports = header_at(__u32, frame, quote->l4);

	if (!ports || quote->l4 + sizeof(*ports) > packet_end(packet) || quote->parse_error ||
	    !has_transport_header(quote) || !is_transport(quote->flow.protocol) ||
	    !address_equal(&quote->flow.source, &packet->flow.destination))
		return false;
	quote->flow.ports = *ports;
	packet->quoted_l4 = quote->l4;
	flow_reverse(&packet->flow, &quote->flow);
	return true;
}

INLINE void parse_icmp(struct xdp_md *context, struct cpu *cpu)
{
	struct packet *packet = &cpu->packet;
	const struct icmp *icmp = header_at(struct icmp, frame_of(context), packet->l4);
	bool ipv6 = packet->flow.ipv6;

	if (!icmp || packet->kind != PACKET_WHOLE ||
	    packet->l4 + sizeof(*icmp) > packet_end(packet) ||
	    packet->flow.protocol != icmp_protocol(ipv6)) {
		packet->kind = PACKET_FOREIGN;
		return;
	}
	packet->kind = icmp_kind(ipv6, icmp->type);
	if (packet->kind == PACKET_ICMP_ERROR &&
	    !parse_quote(context, packet, (void *)cpu->scratch))
		packet->kind = PACKET_FOREIGN;
}

INLINE bool parse_up_to_transport(struct frame frame, struct packet *packet)
{
	*packet = (struct packet){ 0 };

	__be16 type = parse_ethernet(frame, packet);
	bool ipv6 = type == ethernet_type(true);

	return (ipv6 || type == ethernet_type(false)) && parse_ip(frame, packet, ipv6, false);
}

GLOBAL_FUNC int parse_network(struct xdp_md *context, struct packet *packet)
{
	return packet && parse_up_to_transport(frame_of(context), packet);
}

/* Fills in cpu->packet from any frame. */
GLOBAL_FUNC int parse_any(struct xdp_md *context, struct cpu *cpu)
{
	if (!cpu)
		return 0;

	struct packet *packet = &cpu->packet;
	__u16 checksum = 0;

	if (!parse_network(context, packet)) {
		packet->kind = PACKET_FOREIGN;
		return 0;
	}
	if (packet->kind != PACKET_LATER_FRAGMENT && packet->flow.ipv6 &&
	    extension_size(packet->flow.protocol, 0)) {
		packet->kind = PACKET_UNFOLLOWED;
		return 0;
	}
	if (packet->parse_error)
		return 0;
	if (packet->l4 > packet_end(packet)) {
		packet->parse_error = DROP_MALFORMED;
		return 0;
	}
	if (packet->kind != PACKET_LATER_FRAGMENT) {
		if (is_transport(packet->flow.protocol)) {
			const __u32 *ports = header_at(__u32, frame_of(context), packet->l4);

			if (ports && packet->l4 + sizeof(*ports) <= packet_end(packet))
				packet->flow.ports = *ports;
			packet->parse_error = parse_transport(frame_of(context), packet, &checksum);
			packet->unfinished = packet->kind == PACKET_WHOLE &&
					     looks_unfinished(packet, packet->flow.ipv6, checksum);
		} else {
			parse_icmp(context, cpu);
		}
	}
	if (packet_end(packet) + cpu->padding > bpf_xdp_get_buff_len(context))
		packet->parse_error = DROP_TRUNCATED;
	else if (!packet->flow.ipv6 && sum_frame(context, cpu, packet->l3, packet->l4) != 0xffff)
		packet->parse_error = DROP_MALFORMED;
	return 0;
}
