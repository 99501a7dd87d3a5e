// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A backend's end of the tunnels. The XDP program unwraps what belongs here. What belongs to the
 * other owner it passes on untouched to the tc program, which can have the kernel find a route and
 * resolve a neighbour on a host that does not forward. XDP cannot.
 *
 * The tc program also unwraps what XDP has missed: frames whose headers the driver put outside the
 * first buffer, and those that tc on this machine redirected, which skip generic XDP.
 */
#include <linux/if_packet.h>
#include <linux/pkt_cls.h>

#include "receive.h"
#include "receive_hand_on.h"

enum { ECN_NONE, ECN_ECT1, ECN_ECT0, ECN_CONGESTED, ECN_MASK = 3 };

#define VLAN_ID_MASK 0xfff
#define LONGEST_HEADERS                                                                            \
	(ETH_HLEN + 2 * sizeof(struct ipv6hdr) + sizeof(struct bare_gue) + sizeof(struct address))
#define NO_FAULT RECEIVE_COUNTER_COUNT

const volatile struct receive_settings settings;

/* The loader makes these two, at the size that they need. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_RECEIVE_VIPS);
	__type(key, struct address);
	__type(value, __u8);
} receive_vips SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(max_entries, MAX_RECEIVE_SOURCES);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct receive_source);
	__type(value, __u8);
} receive_sources SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, RECEIVE_COUNTER_ROOM);
	__type(key, __u32);
	__type(value, __u64);
} receive_counts SEC(".maps");

INLINE int counted(__u32 counter, int action)
{
	__u64 *count = bpf_map_lookup_elem(&receive_counts, &counter);

	if (count)
		++*count;
	return action;
}

INLINE bool from_balancer(const struct wrapped *tunnel)
{
	struct receive_source key =
		receive_source_key(tunnel->outer.source, tunnel->outer.ipv6, 128);

	return bpf_map_lookup_elem(&receive_sources, &key);
}

INLINE bool to_vip(const struct wrapped *tunnel)
{
	struct address key = tunnel->inner.destination;

	return bpf_map_lookup_elem(&receive_vips, &key);
}

/* The outer UDP checksum is not checked: the inner packet has its own. */
INLINE enum receive_counter find_fault(const struct wrapped *tunnel, __u32 frame_size)
{
	const struct layer *outer = &tunnel->outer, *inner = &tunnel->inner;

	if (tunnel->link_size + outer->length > frame_size ||
	    tunnel->wrap_size + inner->length > outer->length)
		return RECEIVE_TRUNCATED;
	if (inner->header_size < sizeof(struct iphdr) || inner->length < inner->header_size ||
	    (tunnel->gue && tunnel->udp_length != outer->length - outer->header_size) ||
	    (!outer->ipv6 && fold_sum(sum_words(outer->header, sizeof(struct iphdr))) != 0xffff))
		return RECEIVE_MALFORMED;
	return NO_FAULT;
}

/* RFC 6040, section 4.2. False if the packet must be dropped. */
INLINE bool carry_ecn(const struct wrapped *tunnel)
{
	__u8 outer = tunnel->outer.traffic_class & ECN_MASK;
	__u8 inner = tunnel->inner.traffic_class & ECN_MASK;
	struct iphdr *ip = tunnel->inner.header;

	if (inner == ECN_NONE)
		return outer != ECN_CONGESTED;
	if (outer != ECN_CONGESTED && !(outer == ECN_ECT1 && inner == ECN_ECT0))
		return true;
	if (tunnel->inner.ipv6) {
		((struct ipv6hdr *)ip)->flow_lbl[0] ^= (inner ^ outer) << 4;
		return true;
	}
	ip->tos ^= inner ^ outer;
	ip->check = ~fold_sum((__u16)~ip->check + (__u16)~bpf_htons(inner) + bpf_htons(outer));
	return true;
}

/* Moves the Ethernet header and its tags up to the inner packet. */
INLINE bool unwrap(struct xdp_md *context, const struct wrapped *tunnel)
{
	__be16 type = tunnel->inner.ipv6 ? bpf_htons(ETH_P_IPV6) : bpf_htons(ETH_P_IP);
	__u32 link[(2 * ETH_ALEN + MOST_TAGS * VLAN_TAG_SIZE) / 4];
	__u32 *data = (void *)(long)context->data;

	if ((void *)data + sizeof(link) > (void *)(long)context->data_end)
		return false;
	__builtin_memcpy(link, data, sizeof(link));
	((__be16 *)tunnel->inner.header)[-1] = type;
	if (bpf_xdp_adjust_head(context, (int)tunnel->wrap_size))
		return false;
	data = (void *)(long)context->data;
	if ((void *)data + sizeof(link) > (void *)(long)context->data_end)
		return false;
	for (__u32 i = 0; i < sizeof(link) / 4; i++)
		if (i < tunnel->link_size / 4)
			data[i] = link[i];
	return true;
}

SEC("xdp.frags")
int ringlb_receive(struct xdp_md *context)
{
	struct wrapped tunnel = { 0 };

	if (!read_tunnel(&tunnel, (void *)(long)context->data, (void *)(long)context->data_end,
			 settings.gue_port))
		return XDP_PASS;
	if (!from_balancer(&tunnel))
		return to_vip(&tunnel) ? counted(RECEIVE_UNLISTED_SOURCE, XDP_PASS) : XDP_PASS;
	if (!to_vip(&tunnel))
		return counted(RECEIVE_UNLISTED_VIP, XDP_PASS);
	enum receive_counter fault = find_fault(&tunnel, bpf_xdp_get_buff_len(context));

	if (fault != NO_FAULT)
		return counted(fault, XDP_DROP);
	if (may_take_second_hop(&tunnel) && !belongs_here(context, false, &tunnel))
		return XDP_PASS;
	if (!carry_ecn(&tunnel))
		return counted(RECEIVE_CONGESTED, XDP_DROP);
	if (!unwrap(context, &tunnel))
		return counted(RECEIVE_NO_MEMORY, XDP_DROP);
	return counted(tunnel.gue ? RECEIVE_GUE : RECEIVE_IPIP, XDP_PASS);
}

/* Spares all other traffic the cost of having its headers made contiguous. A tagged packet is left
 * for the filter on its VLAN device, which has the routes. */
INLINE bool looks_like_tunnel(struct __sk_buff *skb)
{
	bool ipv4 = skb->protocol == bpf_htons(ETH_P_IP);
	__u32 field = ipv4 ? __builtin_offsetof(struct iphdr, protocol)
			   : __builtin_offsetof(struct ipv6hdr, nexthdr);
	struct udphdr udp;
	__u8 protocol;

	if (skb->pkt_type != PACKET_HOST || (skb->vlan_present && skb->vlan_tci & VLAN_ID_MASK) ||
	    bpf_skb_load_bytes(skb, ETH_HLEN + field, &protocol, sizeof(protocol)))
		return false;
	if (protocol != IPPROTO_UDP)
		return protocol == IPPROTO_IPIP || protocol == IPPROTO_IPV6;
	return !bpf_skb_load_bytes(skb, ETH_HLEN + ip_size(!ipv4), &udp, sizeof(udp)) &&
	       udp.dest == settings.gue_port;
}

/* The balancer's address where it can be kept, since that is what the other owner accepts. */
INLINE bool choose_source(const struct wrapped *tunnel, bool ipv6, struct address *source)
{
	if (ipv6 == tunnel->outer.ipv6) {
		*source = tunnel->outer.source;
		return true;
	}
	if (!ipv6) {
		*source = address_from_ipv4(settings.own_ipv4);
		return source->words[3];
	}
	source->halves[0] = settings.own_ipv6.halves[0];
	source->halves[1] = settings.own_ipv6.halves[1];
	return source->halves[0];
}

INLINE enum receive_counter readdress(struct __sk_buff *skb, const struct wrapped *tunnel)
{
	bool ipv6 = address_is_ipv6(&tunnel->other_owner);
	struct address source;
	__u32 mtu = 0;

	if (!choose_source(tunnel, ipv6, &source))
		return RECEIVE_NO_SOURCE;
	if (!shrink_skb(skb, tunnel, ipv6, sizeof(struct address)) ||
	    !(ipv6 ? write_ipv6(skb, tunnel, &source, settings.gue_port)
		   : write_ipv4(skb, tunnel, source.words[3], settings.gue_port)))
		return RECEIVE_NO_MEMORY;
	return bpf_check_mtu(skb, 0, &mtu, 0, 0) ? RECEIVE_TOO_BIG : NO_FAULT;
}

INLINE int unwrap_skb(struct __sk_buff *skb, const struct wrapped *tunnel)
{
	bool ipv6 = tunnel->inner.ipv6;

	if (!carry_ecn(tunnel))
		return counted(RECEIVE_CONGESTED, TC_ACT_SHOT);
	if (!shrink_skb(skb, tunnel, ipv6,
			tunnel->wrap_size - tunnel->outer.header_size + ip_size(ipv6)))
		return counted(RECEIVE_NO_MEMORY, TC_ACT_SHOT);
	return counted(tunnel->gue ? RECEIVE_GUE : RECEIVE_IPIP, TC_ACT_UNSPEC);
}

SEC("tc")
int ringlb_hand_on(struct __sk_buff *skb)
{
	struct wrapped tunnel = { 0 };
	__u32 size = skb->len;

	if (!looks_like_tunnel(skb) ||
	    bpf_skb_pull_data(skb, size < LONGEST_HEADERS ? size : LONGEST_HEADERS) ||
	    !read_tunnel(&tunnel, (void *)(long)skb->data, (void *)(long)skb->data_end,
			 settings.gue_port) ||
	    tunnel.link_size != ETH_HLEN || !from_balancer(&tunnel) || !to_vip(&tunnel))
		return TC_ACT_UNSPEC;
	enum receive_counter fault = find_fault(&tunnel, size);

	if (fault != NO_FAULT)
		return counted(fault, TC_ACT_SHOT);
	if (!may_take_second_hop(&tunnel) || belongs_here(skb, true, &tunnel))
		return unwrap_skb(skb, &tunnel);
	fault = readdress(skb, &tunnel);
	if (fault != NO_FAULT)
		return counted(fault, TC_ACT_SHOT);
	return counted(RECEIVE_HANDED_ON, (int)bpf_redirect_neigh(skb->ifindex, nullptr, 0, 0));
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
