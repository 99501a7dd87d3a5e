/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The maps of the programs that `ringlb receive` puts on a backend. */
#pragma once

#include "address.h"

#define MAX_RECEIVE_VIPS 4096
#define MAX_RECEIVE_SOURCES 4096

/* X(constant, group, name, meaning). An upgrade keeps the counts, so add only at the end. */
#define RECEIVE_COUNTERS(X)                                                                        \
	X(IPIP, "unwrapped", "ipip", "IP in IP")                                                   \
	X(GUE, "unwrapped", "gue", "GUE")                                                          \
	X(HANDED_ON, "handed_on", "gue", "no connection here, so sent to the other owner")         \
	X(UNLISTED_SOURCE, "ignored", "unlisted_source", "a tunnel to a VIP, from outside --from") \
	X(UNLISTED_VIP, "ignored", "unlisted_vip", "a tunnel from --from, to no listed VIP")       \
	X(TRUNCATED, "dropped", "truncated", "shorter than its headers say")                       \
	X(MALFORMED, "dropped", "malformed", "headers that disagree, or a bad checksum")           \
	X(CONGESTED, "dropped", "congested", "marked as congested, but the sender has no ECN")     \
	X(NO_SOURCE, "dropped", "no_source", "no address here of the other owner's family")        \
	X(TOO_BIG, "dropped", "too_big", "too big for the MTU on its way to the other owner")      \
	X(NO_MEMORY, "dropped", "no_memory", "the kernel could not resize the packet")

#define RECEIVE_CONSTANT(constant, ...) RECEIVE_##constant,
enum receive_counter { RECEIVE_COUNTERS(RECEIVE_CONSTANT) RECEIVE_COUNTER_COUNT };

#define RECEIVE_COUNTER_ROOM 32
static_assert(RECEIVE_COUNTER_COUNT <= RECEIVE_COUNTER_ROOM, "the map's size is fixed");

/* A key of the trie of sources. The family keeps an IPv6 packet from posing as an IPv4 one. */
struct receive_source {
	__u32 bits; /* of what follows */
	__u32 ipv6;
	struct address address;
};
static_assert(sizeof(struct receive_source) == 24, "no padding");

INLINE struct receive_source receive_source_key(struct address address, bool ipv6, __u32 length)
{
	return (struct receive_source){ 32 + length, ipv6, address };
}

struct receive_settings {
	/* This host's, or 0: the source when the other owner is not of the tunnel's family. */
	struct address own_ipv6;
	__be32 own_ipv4;
	__be16 gue_port;
	__u16 padding;
};
static_assert(sizeof(struct receive_settings) == 24, "no padding");
