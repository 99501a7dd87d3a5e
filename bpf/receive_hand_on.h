/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The second hop: which packets take it, and the headers that they get. */
#pragma once

#include <linux/tcp.h>

#include "receive_tunnel.h"

struct bare_gue {
	struct udphdr udp;
	struct gue_header gue;
};

INLINE bool may_take_second_hop(const struct wrapped *tunnel)
{
	return tunnel->has_other_owner && tunnel->inner.protocol == IPPROTO_TCP &&
	       !tunnel->inner.fragment &&
	       !address_equal(&tunnel->other_owner, &tunnel->outer.destination);
}

/* Whether this host has the connection, or the packet completes one by a SYN cookie. */
INLINE bool has_connection(void *context, struct bpf_sock_tuple *tuple, __u32 tuple_size, void *ip,
			   __u32 header_size, struct tcphdr *tcp)
{
	struct bpf_sock *socket =
		bpf_skc_lookup_tcp(context, tuple, tuple_size, BPF_F_CURRENT_NETNS, 0);

	if (!socket)
		return false;
	bool found = socket->state == BPF_TCP_LISTEN
			     ? !bpf_tcp_check_syncookie(socket, ip, header_size, tcp, sizeof(*tcp))
			     : socket->state != BPF_TCP_TIME_WAIT;

	bpf_sk_release(socket);
	return found;
}

INLINE long load_bytes(void *context, bool in_tc, __u32 offset, void *to, __u32 size)
{
	return in_tc ? bpf_skb_load_bytes(context, offset, to, size)
		     : bpf_xdp_load_bytes(context, offset, to, size);
}

/* Works on copies, which spares the verifier a packet pointer for each length of IPv4 options. */
INLINE bool belongs_here(void *context, bool in_tc, const struct wrapped *tunnel)
{
	const struct layer *inner = &tunnel->inner;
	__u32 start = tunnel->link_size + tunnel->wrap_size;
	struct bpf_sock_tuple tuple;
	struct ipv6hdr ip; /* or the shorter IPv4 header, and what follows it */
	struct tcphdr tcp;

	if (inner->length < inner->header_size + sizeof(tcp) ||
	    load_bytes(context, in_tc, start + inner->header_size, &tcp, sizeof(tcp)) || tcp.syn ||
	    load_bytes(context, in_tc, start, &ip, sizeof(ip)))
		return true;
	if (inner->ipv6) {
		__builtin_memcpy(tuple.ipv6.saddr, &inner->source, sizeof(tuple.ipv6.saddr));
		__builtin_memcpy(tuple.ipv6.daddr, &inner->destination, sizeof(tuple.ipv6.daddr));
		tuple.ipv6.sport = tcp.source;
		tuple.ipv6.dport = tcp.dest;
		return has_connection(context, &tuple, sizeof(tuple.ipv6), &ip, sizeof(ip), &tcp);
	}
	tuple.ipv4.saddr = inner->source.words[3];
	tuple.ipv4.daddr = inner->destination.words[3];
	tuple.ipv4.sport = tcp.source;
	tuple.ipv4.dport = tcp.dest;
	return has_connection(context, &tuple, sizeof(tuple.ipv4), &ip, sizeof(struct iphdr), &tcp);
}

/* The sum of a whole TCP packet follows from its IP header, since a segment and its pseudo-header
 * sum to zero, and so does an IPv4 header. */
INLINE __u32 sum_of_tcp_packet(const struct layer *ip, __be32 first_word)
{
	__u32 pseudo = bpf_htons(IPPROTO_TCP) + bpf_htons(ip->length - ip->header_size);

	if (!ip->ipv6)
		return (__u16)~fold_sum(pseudo + sum_words(&ip->source.words[3], 4) +
					sum_words(&ip->destination.words[3], 4));
	/* The addresses and the length are in both, and cancel. */
	return (first_word & 0xffff) + (first_word >> 16) + bpf_htons(IPPROTO_TCP << 8 | ip->hops) +
	       (__u16)~bpf_htons(IPPROTO_TCP);
}

INLINE struct bare_gue make_gue(const struct wrapped *tunnel, __be16 port)
{
	return (struct bare_gue){
		{ tunnel->udp_source, port,
		  bpf_htons(sizeof(struct bare_gue) + tunnel->inner.length) },
		{ GUE_WORDS_BARE, tunnel->inner.ipv6 ? IPPROTO_IPV6 : IPPROTO_IPIP },
	};
}

INLINE bool write_ipv4(struct __sk_buff *skb, const struct wrapped *tunnel, __be32 source,
		       __be16 port)
{
	struct {
		struct iphdr ip;
		struct bare_gue rest;
	} headers = { .rest = make_gue(tunnel, port) };

	headers.ip = (struct iphdr){
		.version = 4,
		.ihl = sizeof(struct iphdr) / 4,
		.tos = tunnel->outer.traffic_class,
		.tot_len = bpf_htons(sizeof(headers) + tunnel->inner.length),
		.frag_off = bpf_htons(IPV4_DONT_FRAGMENT),
		.ttl = tunnel->outer.hops,
		.protocol = IPPROTO_UDP,
	};
	headers.ip.saddr = source;
	headers.ip.daddr = tunnel->other_owner.words[3];
	headers.ip.check = ~fold_sum(sum_words(&headers.ip, sizeof(headers.ip)));
	return !bpf_skb_store_bytes(skb, ETH_HLEN, &headers, sizeof(headers), 0);
}

INLINE bool write_ipv6(struct __sk_buff *skb, const struct wrapped *tunnel,
		       const struct address *source, __be16 port)
{
	struct {
		struct ipv6hdr ip;
		struct bare_gue rest;
	} headers = { .rest = make_gue(tunnel, port) };
	__u8 class = tunnel->outer.traffic_class;
	__be32 first_word;

	if (bpf_skb_load_bytes(skb, ETH_HLEN + sizeof(headers), &first_word, sizeof(first_word)))
		return false;
	headers.ip = (struct ipv6hdr){
		.version = 6,
		.priority = class >> 4,
		.flow_lbl = { class << 4 },
		.payload_len = headers.rest.udp.len,
		.nexthdr = IPPROTO_UDP,
		.hop_limit = tunnel->outer.hops,
	};
	__builtin_memcpy(&headers.ip.saddr, source, sizeof(*source));
	__builtin_memcpy(&headers.ip.daddr, &tunnel->other_owner, sizeof(*source));
	__u16 check =
		~fold_sum(sum_words(source, sizeof(*source)) +
			  sum_words(&tunnel->other_owner, sizeof(*source)) + headers.rest.udp.len +
			  bpf_htons(IPPROTO_UDP) + sum_words(&headers.rest, sizeof(headers.rest)) +
			  sum_of_tcp_packet(&tunnel->inner, first_word));

	headers.rest.udp.check = check ? check : 0xffff;
	return !bpf_skb_store_bytes(skb, ETH_HLEN, &headers, sizeof(headers), 0);
}

/* Makes it a packet of that family, which resizes its first IP header, and takes `size` bytes from
 * its start. A batch of segments keeps their size. */
INLINE bool shrink_skb(struct __sk_buff *skb, const struct wrapped *tunnel, bool ipv6, __u32 size)
{
	__be16 type = ipv6 ? bpf_htons(ETH_P_IPV6) : bpf_htons(ETH_P_IP);

	return (ipv6 == tunnel->outer.ipv6 || !bpf_skb_change_proto(skb, type, 0)) &&
	       !bpf_skb_adjust_room(skb, -(int)size, BPF_ADJ_ROOM_MAC, BPF_F_ADJ_ROOM_FIXED_GSO) &&
	       !bpf_skb_store_bytes(skb, ETH_HLEN - sizeof(type), &type, sizeof(type), 0);
}
