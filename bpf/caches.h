/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Finding and writing the words of a cache. include/cache.h describes them. */
#pragma once

#include "match.h"

#define CACHE_TIME_MASK ((1ULL << CACHE_TIME_BITS) - 1)

/* The sources' clock counts 2^8 ns, so that a rate can be high. The others count ticks, above as
 * many bits as a backend's number takes. */
#define SOURCE_CLOCK_SHIFT 8
#define CACHE_TICK_SHIFT 17
static_assert(!((BACKEND_SLOTS - 1) >> CACHE_TICK_SHIFT),
	      "a backend's number fits below the ticks");

/* Times wrap, so one that is further ahead than this is long past. It is 2.4 hours on the sources'
 * clock, and 19 on the other. */
#define CACHE_HORIZON (1ULL << 35)

INLINE __u64 time_left(__u64 word, __u64 now)
{
	__u64 left = (word - now) & CACHE_TIME_MASK;

	return left & -below(left, CACHE_HORIZON);
}

/* The way that has the hash's tag, or else the one that expires first. */
GLOBAL_FUNC int way_for(const struct cache_line *line, __u64 hash, __u64 now)
{
	__u64 soonest = CACHE_HORIZON * CACHE_WAYS;

	if (!line)
		return 0;
	for (int way = 0; way < CACHE_WAYS; way++)
		if (!((line->words[way] ^ hash) >> CACHE_TIME_BITS))
			return way;
	for (int way = 0; way < CACHE_WAYS; way++) {
		__u64 rank = time_left(line->words[way], now) * CACHE_WAYS + way;

		soonest ^= (soonest ^ rank) & -below(rank, soonest);
	}
	return (int)(soonest % CACHE_WAYS);
}

/* Where a key is, or would go. */
struct cache_spot {
	__u64 *word; /* nullptr if there is no such cache */
	__u64 was;
	__u64 left; /* 0 if the key is absent or has expired */
};

INLINE struct cache_spot cache_find(enum cache_kind kind, __u64 hash, __u64 now)
{
	struct cache_line *line = inner_element(&caches, kind, hash % cache_lines(kind));
	struct cache_spot spot = { 0 };

	if (line) {
		spot.word = &line->words[within(way_for(line, hash, now), CACHE_WAYS)];
		spot.was = READ_ONCE(*spot.word);
		spot.left = (spot.was ^ hash) >> CACHE_TIME_BITS ? 0 : time_left(spot.was, now);
	}
	return spot;
}

/* Returns false if another CPU has changed the word since it was found. */
INLINE bool cache_write(struct cache_spot spot, __u64 hash, __u64 expiry)
{
	__u64 word = (hash & ~CACHE_TIME_MASK) | (expiry & CACHE_TIME_MASK);

	return !spot.word || word == spot.was ||
	       __sync_val_compare_and_swap(spot.word, spot.was, word) == spot.was;
}

/* A rule's timeout on the caches' clock of ticks. */
INLINE __u64 cache_life(const struct rule *rule)
{
	const __u32 longest = TICKS(12 * 60 * 60), timeout = rule->timeout ?: TICKS(30);

	return (__u64)(timeout < longest ? timeout : longest) << CACHE_TICK_SHIFT;
}
