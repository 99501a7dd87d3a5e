/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Headers as they are on the wire, and bounds-checked access to them. */
#pragma once

#include <linux/if_ether.h>

#include "maps.h"

/* Headers must start within this many bytes of the frame's start. */
#define HEADER_REACH 2048

#define DEFAULT_TTL 64
#define VLAN_ID_MASK 0x0fff
/* A reserved ID, which stands for tags that one 802.1Q tag cannot repeat. */
#define VLAN_STACKED bpf_htons(0x0fff)

enum { IPV4_DONT_FRAGMENT = 0x4000, IPV4_MORE_FRAGMENTS = 0x2000, IPV4_FRAGMENT_OFFSET = 0x1fff };
enum { TCP_FIN = 0x01, TCP_SYN = 0x02, TCP_RST = 0x04, TCP_ACK = 0x10 };
enum { IPV4_LEAST_DATAGRAM = 576, IPV6_LEAST_MTU = 1280 };

enum {
	ICMP4_ECHO_REPLY = 0,
	ICMP4_UNREACHABLE = 3,
	ICMP4_FRAGMENTATION_NEEDED = 4, /* a code of the above */
	ICMP4_PORT_UNREACHABLE = 3,	/* another */
	ICMP4_ECHO = 8,
	ICMP4_TIME_EXCEEDED = 11,
	ICMP4_BAD_PARAMETER = 12,
};

enum {
	ICMP6_UNREACHABLE = 1,
	ICMP6_PORT_UNREACHABLE = 4, /* a code of the above */
	ICMP6_TOO_BIG = 2,
	ICMP6_TIME_EXCEEDED = 3,
	ICMP6_BAD_PARAMETER = 4,
	ICMP6_ECHO = 128,
	ICMP6_ECHO_REPLY = 129,
};

struct ethernet {
	__u8 destination[6], source[6];
	__be16 type;
};

struct vlan_tag {
	__be16 control, type;
};

struct ipv4 {
	union {
		struct {
			__u8 version_words, tos;
			__be16 length, id, fragment;
			__u8 ttl, protocol;
			__u16 checksum;
			__be32 source, destination;
		};
		__u32 words[5];
	};
};

struct ipv6 {
	__be32 first_word;
	__be16 payload_length;
	__u8 next, ttl;
	struct address source, destination;
};

struct ipv6_extension {
	__u8 next, length;
	union {
		__be16 fragment;
		struct {
			__u8 routing_type, segments_left;
		};
	};
	__be32 id;
};

struct tcp {
	__u32 ports;
	__be32 sequence, ack;
	__u8 words, flags;
	__be16 window;
	__u16 checksum;
	__be16 urgent;
};

struct udp {
	__u32 ports;
	__be16 length;
	__u16 checksum;
};

struct icmp {
	__u8 type, code;
	__u16 checksum;
	__be32 detail;
};

/* The part of a frame that can be read directly. Any helper that changes the frame outdates it. */
struct frame {
	__u8 *start, *end;
	__u32 proven; /* so many bytes have been checked for. It must be a constant */
};

/* Volatile, or the optimizer reads through an offset context pointer, which the verifier refuses.
 */
#define frame_of(context)                                                                          \
	((struct frame){ (void *)(long)READ_ONCE((context)->data),                                 \
			 (void *)(long)READ_ONCE((context)->data_end) })

INLINE void *bytes_at(struct frame frame, __u32 offset, __u32 size)
{
	__u8 *bytes = frame.start + within(offset, HEADER_REACH);

	__builtin_assume(bytes);
	if (__builtin_constant_p(offset + size <= frame.proven) && offset + size <= frame.proven)
		return bytes;
	if (__builtin_constant_p(frame.end - frame.start) &&
	    frame.end - frame.start >= HEADER_REACH + size)
		return bytes; /* a copy, where the verifier would not follow the comparison */
	return likely(bytes + size <= frame.end) ? bytes : nullptr;
}

#define header_at(type, frame, offset) ((type *)bytes_at(frame, offset, sizeof(type)))

INLINE __u32 ip_header_size(bool ipv6)
{
	return ipv6 ? sizeof(struct ipv6) : sizeof(struct ipv4);
}

INLINE __be16 ethernet_type(bool ipv6)
{
	return ipv6 ? bpf_htons(ETH_P_IPV6) : bpf_htons(ETH_P_IP);
}

INLINE bool is_vlan(__be16 type)
{
	return type == bpf_htons(ETH_P_8021Q) || type == bpf_htons(ETH_P_8021AD);
}

INLINE __u8 icmp_protocol(bool ipv6)
{
	return ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP;
}

INLINE __u32 checksum_offset(__u8 protocol)
{
	return protocol == IPPROTO_TCP ? __builtin_offsetof(struct tcp, checksum)
				       : __builtin_offsetof(struct udp, checksum);
}

INLINE __u32 port_pair(__be16 source, __be16 destination)
{
	return source | (__u32)destination << 16;
}

INLINE bool is_syn(const struct packet *packet)
{
	return (packet->tcp_flags & (TCP_SYN | TCP_ACK | TCP_RST)) == TCP_SYN;
}

/* Other packets follow their flow's entry, but never make or change one. */
INLINE bool has_transport_header(const struct packet *packet)
{
	return packet->kind <= PACKET_FIRST_FRAGMENT;
}

INLINE __u32 packet_end(const struct packet *packet)
{
	return packet->l3 + packet->length;
}
