/* Splicing, failing over and comparing, on seeded random rings. */
#include "rings.h"

#include <math.h>

enum { OWNERS = 6, ROUNDS = 200 };

static void renaming_merges_neighbours(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(2);
	g_autofree struct ring *ring = random_ring(random, 500, OWNERS);
	const uint32_t names[OWNERS] = { 9, 9, 0, 4, 4, 1 };
	g_autofree struct ring *renamed = ring_rename(ring, names, nullptr);

	assert_well_formed(renamed, 10);
	for (struct overlay o = { ring, renamed }; overlay_next(&o);)
		assert_int_equal(o.owner_b, names[o.owner_a]);
}

static void a_splice_moves_its_fraction_and_never_back(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(3);

	for (uint32_t round = 1; round < ROUNDS; round++) {
		g_autofree struct ring *from = random_ring(random, round, OWNERS);
		g_autofree struct ring *to = random_ring(random, ROUNDS - round, OWNERS);
		g_autofree struct ring *last = ring_splice(from, to, 0, nullptr);
		double moved = ring_diff(from, to, OWNERS).moved;

		assert_same_ring(last, from);
		for (int step = 1; step <= 7; step++) {
			struct ring *next = ring_splice(from, to, step / 7.0, nullptr);

			assert_well_formed(next, OWNERS);
			assert_true(fabs(ring_diff(from, next, OWNERS).moved - moved * step / 7) <
				    1e-9);
			for (struct overlay o = { last, next }; overlay_next(&o);)
				assert_true(o.owner_a == o.owner_b ||
					    o.owner_b == owner_at(to, o.start));
			g_free(last);
			last = next;
		}
		assert_same_ring(last, to);
	}
}

static uint32_t heir_by_scan(const struct ring *ring, const uint8_t *presence, uint32_t arc)
{
	for (int least = WEIGHT_FULL; least > 0; least -= WEIGHT_FULL - 1) {
		for (uint32_t step = 1; step <= ring->count; step++) {
			uint32_t owner = ring->arcs[(arc + step) % ring->count].owner;

			if (presence[owner] >= least)
				return owner;
		}
	}
	return ring->arcs[arc].owner;
}

static void random_presence(GRand *random, uint8_t *presence)
{
	static const uint8_t levels[] = { 0, 0, 1, 100, 254, WEIGHT_FULL };

	for (int i = 0; i < OWNERS; i++)
		presence[i] = levels[g_rand_int(random) % G_N_ELEMENTS(levels)];
}

static void failing_over_agrees_with_a_scan(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(4);
	uint8_t presence[OWNERS];

	for (uint32_t round = 0; round < 10 * ROUNDS; round++) {
		g_autofree struct ring *ring = random_ring(random, 1 + round % 40, OWNERS);

		random_presence(random, presence);
		g_autofree struct ring *after = ring_fail_over(ring, presence, nullptr);

		assert_well_formed(after, OWNERS);
		for (struct overlay o = { ring, after }; overlay_next(&o);) {
			uint64_t start = ring->arcs[o.arc_a].start;
			uint64_t cut = start + (ring_arc_end(ring, o.arc_a) - start) *
						       presence[o.owner_a] / WEIGHT_FULL;

			if (o.start < cut)
				assert_int_equal(o.owner_b, o.owner_a);
			if (o.end > cut)
				assert_int_equal(o.owner_b, heir_by_scan(ring, presence, o.arc_a));
		}
	}
}

static void more_presence_moves_positions_only_to_that_owner(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(5);
	uint8_t presence[OWNERS];

	for (uint32_t round = 0; round < 10 * ROUNDS; round++) {
		g_autofree struct ring *ring = random_ring(random, 60, OWNERS);
		uint32_t raised = round % OWNERS;

		random_presence(random, presence);
		g_autofree struct ring *before = ring_fail_over(ring, presence, nullptr);

		presence[raised] += g_rand_int(random) % (WEIGHT_FULL + 1 - presence[raised]);
		g_autofree struct ring *after = ring_fail_over(ring, presence, nullptr);

		for (struct overlay o = { before, after }; overlay_next(&o);)
			assert_true(o.owner_a == o.owner_b || o.owner_b == raised);
	}
}

/* A search from each arc would not end within the runner's time limit. */
static void a_million_absent_arcs_go_to_the_one_that_is_left(void **state)
{
	const uint8_t presence[] = { 0, 0, WEIGHT_FULL };
	g_autofree struct ring *ring = ring_new(1 << 20, nullptr);

	for (uint32_t i = 0; i < 1 << 20; i++)
		ring_append(ring, i << 12, i == 5 ? 2 : i % 2);
	g_autofree struct ring *after = ring_fail_over(ring, presence, nullptr);

	assert_int_equal(after->count, 1);
	assert_int_equal(after->arcs[0].owner, 2);
}

static void a_diff_tells_what_moved_from_what_had_to(void **state)
{
	g_autofree struct ring *from = ring_new(2, nullptr), *to = ring_new(2, nullptr);

	ring_append(from, 0, 0);
	ring_append(from, 1U << 31, 1);
	ring_append(to, 0, 1);
	ring_append(to, 1U << 30, 0);
	assert_true(ring_diff(from, to, 2).moved == 0.75);
	assert_true(ring_diff(from, to, 2).minimum == 0.25);
	assert_true(ring_diff(from, from, 2).moved == 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(renaming_merges_neighbours),
		cmocka_unit_test(a_splice_moves_its_fraction_and_never_back),
		cmocka_unit_test(failing_over_agrees_with_a_scan),
		cmocka_unit_test(more_presence_moves_positions_only_to_that_owner),
		cmocka_unit_test(a_million_absent_arcs_go_to_the_one_that_is_left),
		cmocka_unit_test(a_diff_tells_what_moved_from_what_had_to),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
