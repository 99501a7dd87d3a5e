/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Writing Ethernet and IP headers. */
#pragma once

#include "checksum.h"

struct ip_fields {
	const struct address *source, *destination;
	__u32 payload;
	__u8 protocol, tos;
	__u32 label; /* IPv6: the flow label */
};

/* The ID may be 0 because the packet must not be fragmented (RFC 6864). */
INLINE void write_ipv4(struct ipv4 *ip, struct ip_fields fields)
{
	struct ipv4 header = { .words = { 0x45 | fields.tos << 8 |
						  (__u32)bpf_htons(sizeof(*ip) + fields.payload)
							  << 16,
					  (__u32)bpf_htons(IPV4_DONT_FRAGMENT) << 16,
					  DEFAULT_TTL | fields.protocol << 8,
					  fields.source->words[3], fields.destination->words[3] } };

	header.words[2] |= ~fold(sum_ipv4(&header)) << 16;
	for (int i = 0; i < 5; i++)
		ip->words[i] = header.words[i];
}

INLINE void write_ipv6(struct ipv6 *ip, struct ip_fields fields)
{
	ip->first_word = bpf_htonl(6 << 28 | fields.tos << 20 | (fields.label & 0xfffff));
	ip->payload_length = bpf_htons(fields.payload);
	ip->next = fields.protocol;
	ip->ttl = DEFAULT_TTL;
	ip->source = *fields.source;
	ip->destination = *fields.destination;
}

INLINE bool write_ip(struct frame frame, __u32 offset, bool ipv6, struct ip_fields fields)
{
	if (ipv6) {
		struct ipv6 *ip = header_at(struct ipv6, frame, offset);

		if (ip)
			write_ipv6(ip, fields);
		return ip;
	}

	struct ipv4 *ip = header_at(struct ipv4, frame, offset);

	if (ip)
		write_ipv4(ip, fields);
	return ip;
}

INLINE void copy_mac(void *to, const void *from)
{
	*(__u32 *)to = *(const __u32 *)from;
	((__u16 *)to)[2] = ((const __u16 *)from)[2];
}

/* The next link. */
struct next_hop {
	const __u8 *to, *from;
	__be16 vlan;
	__u32 interface, ifindex;
	bool refuses_frames; /* see struct interface */
};

INLINE struct next_hop hop_to_backend(const struct backend_slot *backend, const struct path *path)
{
	return (struct next_hop){ backend->mac,	 path->mac,
				  path->vlan,	 path->interface,
				  path->ifindex, backend->flags & BACKEND_REFUSES_FRAMES };
}

INLINE __u32 link_header_size(struct next_hop hop)
{
	return sizeof(struct ethernet) + (hop.vlan ? sizeof(struct vlan_tag) : 0);
}

INLINE void write_macs(struct ethernet *ethernet, struct next_hop hop)
{
	copy_mac(ethernet->destination, hop.to);
	copy_mac(ethernet->source, hop.from);
}

/* Replaces all before `l3` with the hop's link header and `room` bytes to fill. */
INLINE bool relink(struct xdp_md *context, __u32 l3, struct next_hop hop, __u32 room, bool ipv6)
{
	int shrink = (int)(l3 - link_header_size(hop) - room);

	if (shrink && bpf_xdp_adjust_head(context, shrink))
		return false;

	struct ethernet *ethernet =
		bytes_at(frame_of(context), 0, sizeof(*ethernet) + sizeof(struct vlan_tag));

	if (!ethernet)
		return false;
	write_macs(ethernet, hop);
	ethernet->type = hop.vlan ? bpf_htons(ETH_P_8021Q) : ethernet_type(ipv6);
	if (hop.vlan)
		*(struct vlan_tag *)(ethernet + 1) =
			(struct vlan_tag){ hop.vlan, ethernet_type(ipv6) };
	return true;
}

INLINE int transmit(struct next_hop hop)
{
	return likely(hop.interface == this_interface) ? XDP_TX : (int)bpf_redirect(hop.ifindex, 0);
}

/* Returns false, and changes nothing, if the TTL has run out. */
INLINE bool spend_ttl(struct frame frame, __u32 l3, bool ipv6)
{
	if (ipv6) {
		struct ipv6 *ip = header_at(struct ipv6, frame, l3);

		if (!ip || unlikely(ip->ttl <= 1))
			return false;
		ip->ttl--;
		return true;
	}

	struct ipv4 *ip = header_at(struct ipv4, frame, l3);

	if (!ip || unlikely(ip->ttl <= 1))
		return false;

	__u32 checksum = ip->checksum + bpf_htons(0x0100);

	ip->ttl--;
	ip->checksum = checksum + ((checksum + 1) >> 16);
	return true;
}
