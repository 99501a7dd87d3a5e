/* The packed search against the arcs that it was made from, and the memory that it takes. */
#include "rings.h"

#include "capacity.h"
#include "ring/pack.h"

/* Asks at both ends of every arc, so at 0 and 2^32 - 1 too, and at both ends of every bucket. */
static void assert_packs(const struct ring *ring, uint32_t owners)
{
	g_autofree struct search_array *packed = ring_pack(ring, owners);
	g_autofree struct ring *unpacked = ring_unpack(packed->words, packed->bits);
	g_autofree uint32_t *ends = g_new(uint32_t, ring->count);
	uint64_t edge = 0, bucket = RING_SIZE >> packed->bits;

	assert_same_ring(unpacked, ring);
	for (uint32_t i = 0; i < ring->count; i++) {
		uint32_t owner = ring->arcs[i].owner;

		ends[i] = ring_arc_end(ring, i) - 1;
		assert_int_equal(search_array_find(packed, ring->arcs[i].start), owner);
		assert_int_equal(search_array_find(packed, ends[i]), owner);
		for (; edge <= ends[i]; edge += edge % bucket ? 1 : bucket - 1)
			assert_int_equal(search_array_find(packed, edge), owner);
	}
	search_array_find_many(packed, ends, ring->count);
	for (uint32_t i = 0; i < ring->count; i++)
		assert_int_equal(ends[i], ring->arcs[i].owner);
	assert_true(ring_kernel_bytes(ring, owners) > sizeof(uint32_t) * (packed->size + owners));
}

static void random_rings(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);

	for (uint32_t round = 0; round < 300; round++) {
		uint32_t owners = 1 + g_rand_int(random) % (1 << round % 15);
		g_autofree struct ring *ring =
			random_ring(random, 1 + g_rand_int(random) % (1 << round % 14), owners);

		assert_well_formed(ring, owners);
		assert_packs(ring, owners);
	}
}

static void crowded_buckets(void **state)
{
	const uint32_t starts[] = { 1, (1U << 31) - 8, UINT32_MAX - 69 };

	for (uint32_t crowd = 1; crowd <= 70; crowd++) {
		for (size_t s = 0; s < G_N_ELEMENTS(starts); s++) {
			g_autofree struct ring *ring = ring_new(crowd + 1, nullptr);

			ring_append(ring, 0, 3);
			for (uint32_t i = 0; i < crowd; i++)
				ring_append(ring, starts[s] + i, i % 3);
			assert_packs(ring, 4);
		}
	}
}

static void one_point_a_backend(void **state)
{
	const uint32_t counts[] = { 1, 2, 3, 255, 256, 257, MAX_BACKENDS };

	for (size_t i = 0; i < G_N_ELEMENTS(counts); i++) {
		g_autofree struct ring_member *members = members_new(counts[i], 1, 0);
		g_autofree struct ring *ring =
			ring_place(RING_KETAMA, 1, members, counts[i], nullptr);

		assert_packs(ring, counts[i]);
	}
}

/* The size depends only on the counts, so the arcs need not exist. */
static void five_bytes_a_point_and_16_kib(void **state)
{
	for (uint32_t points = 13; points <= 20000; points += 1 + points / 8) {
		for (uint32_t owners = 1;
		     owners <= MAX_BACKENDS && (uint64_t)owners * points <= MAX_RING_POINTS;
		     owners += 1 + owners / 200) {
			struct ring ring = { .count = owners * points + 1,
					     .points = owners * points };

			assert_in_range(ring_kernel_bytes(&ring, owners), 1,
					5 * (uint64_t)ring.points + 16384);
		}
	}
}

static void a_thousand_backends_take_340_bytes_each(void **state)
{
	g_autofree struct ring_member *members = members_new(1000, 1, 0);
	g_autofree struct ring *ring = ring_place(RING_BALANCED, 64, members, 1000, nullptr);

	assert_packs(ring, 1000);
	assert_in_range(ring_kernel_bytes(ring, 1000), 1, 340 * 1000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(random_rings),
		cmocka_unit_test(crowded_buckets),
		cmocka_unit_test(one_point_a_backend),
		cmocka_unit_test(five_bytes_a_point_and_16_kib),
		cmocka_unit_test(a_thousand_backends_take_340_bytes_each),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
