/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A flow, and its position on a ring. The hash is part of the interface: it never changes. */
#pragma once

#include "address.h"
#include "xxh.h"

struct flow {
	struct address source, destination;
	union {
		struct {
			__be16 source_port, destination_port;
			__u8 protocol;
			__u8 ipv6;
			__u16 via; /* under `steer: key` a client's flow is one for each backend */
		};
		__u64 rest;
		__u32 ports;
	};
};
static_assert(sizeof(struct flow) == 40, "no padding");

INLINE bool flow_equal(const struct flow *a, const struct flow *b)
{
	return a->rest == b->rest && address_equal(&a->source, &b->source) &&
	       address_equal(&a->destination, &b->destination);
}

INLINE void flow_reverse(struct flow *to, const struct flow *from)
{
	to->source = from->destination;
	to->destination = from->source;
	to->rest = from->rest;
	to->source_port = from->destination_port;
	to->destination_port = from->source_port;
}

/* XXH64 of the source and destination addresses and ports, as they are on the wire. */
INLINE __u64 flow_hash(const struct flow *flow, bool ipv6, __u64 seed)
{
	if (ipv6)
		return XXH64(flow, 36, seed + flow->protocol);

	__u64 bytes[2] = { flow->source.words[3] | (__u64)flow->destination.words[3] << 32,
			   flow->ports };

	return XXH64(bytes, 12, seed + flow->protocol);
}

INLINE __u32 flow_position(const struct flow *flow, bool ipv6, bool by_client)
{
	if (!by_client)
		return flow_hash(flow, ipv6, 0) >> 32;
	return (ipv6 ? XXH64(&flow->source, 16, 0) : XXH64(&flow->source.words[3], 4, 0)) >> 32;
}
