/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Reads the tunnel packets that a balancer sends. Any other form is not for us. */
#pragma once

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "gue.h"

#define VLAN_TAG_SIZE 4
#define MOST_TAGS 2
#define IPV4_FRAGMENT 0x3fff
#define IPV4_DONT_FRAGMENT 0x4000

/* An IP header of either family. */
struct layer {
	void *header;
	struct address source, destination;
	__u32 header_size, length; /* the length includes the header */
	__u8 protocol, traffic_class, hops;
	bool ipv6, fragment;
};

struct wrapped {
	struct layer outer, inner;
	struct address other_owner;
	__u32 link_size; /* Ethernet and its tags */
	__u32 wrap_size; /* from the outer header to the inner one */
	__u32 udp_length;
	__be16 udp_source;
	bool gue, has_other_owner;
};

INLINE __u32 ip_size(bool ipv6)
{
	return ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr);
}

INLINE bool read_ipv4(struct layer *layer, struct iphdr *ip, void *end)
{
	if ((void *)(ip + 1) > end || ip->version != 4)
		return false;
	*layer = (struct layer){
		.header = ip,
		.source = address_from_ipv4(ip->saddr),
		.destination = address_from_ipv4(ip->daddr),
		.header_size = ip->ihl * 4,
		.length = bpf_ntohs(ip->tot_len),
		.protocol = ip->protocol,
		.traffic_class = ip->tos,
		.hops = ip->ttl,
		.fragment = ip->frag_off & bpf_htons(IPV4_FRAGMENT),
	};
	return true;
}

INLINE bool read_ipv6(struct layer *layer, struct ipv6hdr *ip, void *end)
{
	if ((void *)(ip + 1) > end || ip->version != 6)
		return false;
	*layer = (struct layer){
		.header = ip,
		.header_size = sizeof(*ip),
		.length = sizeof(*ip) + bpf_ntohs(ip->payload_len),
		.protocol = ip->nexthdr,
		.traffic_class = ip->priority << 4 | ip->flow_lbl[0] >> 4,
		.hops = ip->hop_limit,
		.ipv6 = true,
	};
	__builtin_memcpy(&layer->source, &ip->saddr, sizeof(layer->source));
	__builtin_memcpy(&layer->destination, &ip->daddr, sizeof(layer->destination));
	return address_is_ipv6(&layer->destination);
}

/* Returns what follows the outer IP header, or nullptr. */
INLINE void *read_outer(struct wrapped *tunnel, void *data, void *end)
{
	__be16 *type = data + ETH_HLEN - sizeof(*type);

	tunnel->link_size = ETH_HLEN;
	if ((void *)(type + 1) + MOST_TAGS * VLAN_TAG_SIZE > end)
		return nullptr;
	for (int i = 0; i < MOST_TAGS; i++) {
		if (*type != bpf_htons(ETH_P_8021Q) && *type != bpf_htons(ETH_P_8021AD))
			break;
		type += VLAN_TAG_SIZE / sizeof(*type);
		tunnel->link_size += VLAN_TAG_SIZE;
	}
	void *ip = type + 1;

	if (*type == bpf_htons(ETH_P_IPV6) && read_ipv6(&tunnel->outer, ip, end))
		return ip + sizeof(struct ipv6hdr);
	if (*type == bpf_htons(ETH_P_IP) && read_ipv4(&tunnel->outer, ip, end) &&
	    tunnel->outer.header_size == sizeof(struct iphdr) && !tunnel->outer.fragment)
		return ip + sizeof(struct iphdr);
	return nullptr;
}

/* Returns the inner packet and sets its protocol, or returns nullptr. */
INLINE void *read_gue(struct wrapped *tunnel, struct udphdr *udp, void *end, __be16 port,
		      __u8 *protocol)
{
	struct gue_header *gue = (void *)(udp + 1);
	void *option = gue + 1;

	if (option + sizeof(struct address) > end || udp->dest != port || gue->flags)
		return nullptr;
	*protocol = gue->protocol;
	tunnel->gue = true;
	tunnel->udp_source = udp->source;
	tunnel->udp_length = bpf_ntohs(udp->len);
	tunnel->wrap_size += sizeof(*udp) + sizeof(*gue);
	if (gue->words == GUE_WORDS_BARE)
		return option;
	if (gue->words != GUE_WORDS_OTHER_OWNER)
		return nullptr;
	__builtin_memcpy(&tunnel->other_owner, option, sizeof(struct address));
	tunnel->has_other_owner = true;
	tunnel->wrap_size += sizeof(struct address);
	return option + sizeof(struct address);
}

INLINE bool read_tunnel(struct wrapped *tunnel, void *data, void *end, __be16 gue_port)
{
	void *next = read_outer(tunnel, data, end);

	if (!next)
		return false;
	__u8 protocol = tunnel->outer.protocol;

	tunnel->wrap_size = tunnel->outer.header_size;
	if (protocol == IPPROTO_UDP)
		next = read_gue(tunnel, next, end, gue_port, &protocol);
	if (!next)
		return false;
	if (protocol == IPPROTO_IPIP)
		return read_ipv4(&tunnel->inner, next, end);
	return protocol == IPPROTO_IPV6 && read_ipv6(&tunnel->inner, next, end);
}

/* The Internet checksum's sum, in network byte order. */
INLINE __u32 sum_words(const void *bytes, int size)
{
	__u32 sum = 0;

	for (int i = 0; i < size / 2; i++)
		sum += ((const __u16 *)bytes)[i];
	return sum;
}

INLINE __u16 fold_sum(__u32 sum)
{
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}
