/* Members and rings for the ring tests. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "ring/ring.h"

/* Freed with g_free(): the keys live behind the array. */
static inline struct ring_member *members_new(uint32_t count, uint32_t weight, uint32_t seed)
{
	enum { KEY_SIZE = 32 };
	struct ring_member *members = g_malloc(count * (sizeof(*members) + KEY_SIZE));
	char *key = (char *)(members + count);

	for (uint32_t i = 0; i < count; i++, key += KEY_SIZE) {
		g_snprintf(key, KEY_SIZE, "10.%u.%u.%u:80", seed, i / 256, i % 256);
		members[i] = (struct ring_member){ key, weight };
	}
	return members;
}

static inline void assert_well_formed(const struct ring *ring, uint32_t owners)
{
	assert_non_null(ring);
	assert_true(ring->count > 0);
	assert_int_equal(ring->arcs[0].start, 0);
	for (uint32_t i = 0; i < ring->count; i++) {
		assert_true(ring->arcs[i].owner < owners);
		assert_true(!i || ring->arcs[i].start > ring->arcs[i - 1].start);
		assert_true(!i || ring->arcs[i].owner != ring->arcs[i - 1].owner);
	}
}

static inline void assert_same_ring(const struct ring *a, const struct ring *b)
{
	assert_int_equal(a->count, b->count);
	assert_memory_equal(a->arcs, b->arcs, a->count * sizeof(struct arc));
}

/* Up to `arcs` arcs, in bunches of every density: some a position apart, some far. */
static inline struct ring *random_ring(GRand *random, uint32_t arcs, uint32_t owners)
{
	struct ring *ring = ring_new(arcs + 1, nullptr);
	uint64_t start = 0, gap = 1;

	for (uint32_t i = 0; i < arcs && start < UINT32_MAX; i++) {
		ring_append(ring, start, g_rand_int(random) % owners);
		if (g_rand_int(random) % 64 == 0 || !i)
			gap = 1 + ((RING_SIZE * 8 / arcs) >> g_rand_int(random) % 24);
		start += 1 + g_rand_int(random) % gap;
	}
	if (g_rand_boolean(random))
		ring_append(ring, UINT32_MAX, g_rand_int(random) % owners);
	return ring;
}

/* The index of the arc that holds a position. */
static inline uint32_t ring_find(const struct ring *ring, uint32_t position)
{
	uint32_t found = 0;

	for (uint32_t left = ring->count; left > 1; left -= left / 2)
		if (ring->arcs[found + left / 2].start <= position)
			found += left / 2;
	return found;
}

static inline uint32_t owner_at(const struct ring *ring, uint32_t position)
{
	return ring->arcs[ring_find(ring, position)].owner;
}
