/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* `rate_limit`: each new connection puts its source an Nth of a second into debt, and a source may
 * owe one second. One that the cache does not hold owes nothing, so no flood of other addresses can
 * count against it; and the cache keeps those longest that owe the most. */
#pragma once

#include "caches.h"

#define SOURCE_SECOND (1000000000U >> SOURCE_CLOCK_SHIFT)

/* An IPv6 host can send from any address of its /64, so those share this many sources' limits. */
#define SOURCES_IN_SUBNET 16

/* Whether there is room for one more connection. With `counts`, it takes that room. */
GLOBAL_FUNC int charge(__u64 hash, __u32 rate, __u32 counts)
{
	enum { TRIES = 4 };
	__u64 now = bpf_ktime_get_coarse_ns() >> SOURCE_CLOCK_SHIFT;
	__u64 cost = (SOURCE_SECOND + rate / 2) / rate;

	for (int i = 0; cost && i < TRIES; i++) {
		struct cache_spot spot = cache_find(CACHE_SOURCES, hash, now);

		/* Nobody can owe that much. The word is from before the clock wrapped. */
		if (spot.left > 4 * SOURCE_SECOND)
			spot.left = 0;
		if (spot.left + cost > cost * rate)
			return false;
		if (!counts || cache_write(spot, hash, now + spot.left + cost))
			break;
	}
	return true;
}

GLOBAL_FUNC int is_within_rate(const struct root *root, const struct packet *packet, __u32 counts)
{
	if (!root || !packet)
		return true;

	const struct rule *rule = rule_at(root, packet->rule);
	const struct address *source = &packet->flow.source;
	__u64 seed = root->cache_seed + rule->service;

	return charge(XXH64(source, sizeof(*source), seed), rule->rate_limit, counts) &&
	       (!packet->flow.ipv6 || charge(XXH64(source, sizeof(source->halves[0]), seed),
					     rule->rate_limit * SOURCES_IN_SUBNET, counts));
}

/* A flow that has sent only once is remembered for half as long. A flood is made of those, so it
 * cannot displace the others and make them count as new. */
GLOBAL_FUNC int admits_datagram(const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return true;

	const struct packet *packet = &cpu->packet;
	__u64 hash = flow_hash(&packet->flow, true, root->cache_seed);
	__u64 now = (__u64)tick_now(cpu) << CACHE_TICK_SHIFT;
	struct cache_spot spot = cache_find(CACHE_UDP_FLOWS, hash, now);

	if (!spot.left && !is_within_rate(root, packet, true))
		return false;
	cache_write(spot, hash, now + (cache_life(rule_at(root, packet->rule)) >> !spot.left));
	return true;
}

/* Whether a packet may open a connection that is limited, as far as its headers tell. */
INLINE bool may_open(const struct rule *rule, const struct packet *packet)
{
	return rule->inspects & INSPECT_UDP_RATE
		       ? has_transport_header(packet)
		       : rule->inspects & INSPECT_SYN_RATE && is_syn(packet);
}
