/* What each way of placing a ring promises. */
#include "rings.h"

#include <math.h>
#include <zlib.h>

#include "capacity.h"
#include "ring/cells.h"

enum way { BALANCED, KETAMA, SLOTS, WAYS };

static struct ring *place(enum way way, const struct ring_member *members, uint32_t count)
{
	struct ring *ring = way == SLOTS ? ring_place_slots(members, count, nullptr)
			    : way == KETAMA
				    ? ring_place(RING_KETAMA, 160, members, count, nullptr)
				    : ring_place(RING_BALANCED, 64, members, count, nullptr);

	assert_well_formed(ring, count);
	return ring;
}

/* Every share is within a fraction of its weight's, or else within so many positions. */
static void assert_shares(enum way way, const struct ring_member *members, uint32_t count,
			  double fraction, double positions)
{
	g_autofree struct ring *ring = place(way, members, count);
	g_autofree uint64_t *lengths = g_new0(uint64_t, count);
	double weight = 0;

	ring_measure(ring, lengths);
	for (uint32_t i = 0; i < count; i++)
		weight += members[i].weight;
	for (uint32_t i = 0; i < count; i++) {
		double due = RING_SIZE * (members[i].weight / weight);
		double slack = due > 0 ? fmax(due * fraction, positions) : 0;

		assert_in_range(lengths[i], (uint64_t)ceil(fmax(due - slack, 0)),
				(uint64_t)(due + slack));
	}
}

/* A few levels of weight, each of any size and as rare as 1 in 1,000; some weights are 0. */
static struct ring_member *random_members(GRand *random, uint32_t count, uint32_t most_weight)
{
	struct ring_member *members = members_new(count, 1, g_rand_int(random) % 256);

	for (int level = 0; level < 3; level++) {
		double chance = pow(1000, -g_rand_double(random));
		uint32_t weight =
			level ? (uint32_t)pow(most_weight, g_rand_double(random)) : most_weight;

		for (uint32_t i = 0; i < count; i++)
			if (g_rand_double(random) < chance)
				members[i].weight = i % 11 == 10 ? 0 : weight;
	}
	return members;
}

static void balanced_shares_for_any_mix(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);

	for (uint32_t round = 0; round < 400; round++) {
		uint32_t count = 1 + g_rand_int(random) % (round % 20 ? 30 : 600);
		g_autofree struct ring_member *members = random_members(random, count, MAX_WEIGHT);

		assert_shares(BALANCED, members, count, 0.001, 1);
	}
}

static void balanced_shares_of_ten_thousand(void **state)
{
	g_autofree struct ring_member *members = members_new(10000, MAX_WEIGHT, 0);

	members[1].weight = 1; /* it is owed 6.6 positions */
	assert_shares(BALANCED, members, 10000, 0.001, 1);
	for (uint32_t i = 0; i < 10000; i++)
		members[i].weight = (uint32_t)pow(MAX_WEIGHT, i / 9999.0);
	assert_shares(BALANCED, members, 10000, 0.001, 1);
}

/* Between them the heavy backends have hardly any boundary that can give. */
static void balanced_shares_of_a_few_giants_among_dwarfs(void **state)
{
	g_autofree struct ring_member *members = members_new(600, 1, 0);

	members[0].weight = members[1].weight = MAX_WEIGHT;
	assert_shares(BALANCED, members, 600, 0.001, 1);
}

static void every_backend_keeps_a_share_when_points_collide(void **state)
{
	g_autofree struct ring_member *members = members_new(2, 1, 0);

	members[1].key = members[0].key;
	assert_shares(BALANCED, members, 2, 0.001, 1);
	g_autofree struct ring *ring = place(BALANCED, members, 2);

	assert_int_equal(ring->collisions, 64);
}

static void a_position_goes_to_the_point_that_reaches_it_first(void **state)
{
	enum { POINTS = 50, OWNERS = 10 };
	g_autoptr(GRand) random = g_rand_new_with_seed(2);

	for (int round = 0; round < 200; round++) {
		struct arc points[POINTS];
		uint64_t speeds[OWNERS + 1] = { 0 };
		struct field field;

		for (int i = 0; i < OWNERS; i++)
			speeds[i] = 1 + g_rand_int(random) % (1 << round % 16);
		for (uint32_t i = 0; i < POINTS; i++)
			points[i] = (struct arc){ i * (RING_SIZE / POINTS) +
							  g_rand_int(random) / POINTS,
						  g_rand_int(random) % OWNERS };
		assert_true(field_init(&field, POINTS, OWNERS));
		field_set_points(&field, points);
		field_spread(&field, speeds);
		for (const struct cell *cell = field.cells; cell < field.cells + field.cell_count;
		     cell++) {
			double at = ((double)cell->start + (double)(cell[1].start - cell->start) *
								   g_rand_double(random)) /
				    FINE_UNIT;
			double first = INFINITY, own = INFINITY;

			for (int i = 0; i < POINTS; i++) {
				double time = fabs(at - points[i].start) /
					      (double)speeds[points[i].owner];

				first = fmin(first, time);
				own = points[i].owner == cell->owner ? fmin(own, time) : own;
			}
			assert_true(own <= first + 0.001);
		}
		assert_int_equal(field.cells[field.cell_count].start, FINE_SIZE);
		field_clear(&field);
	}
}

/* Gives one member after another each of the weights. Returns the worst of moved / minimum. */
static double worst_churn(enum way way, uint32_t count, const uint32_t *weights, uint32_t trials)
{
	g_autofree struct ring_member *members = members_new(count, 100, 0);
	g_autofree struct ring *before = place(way, members, count);
	double worst = 0;

	for (uint32_t i = 0; i < trials; i++) {
		members[i % count].weight = weights[i];
		g_autofree struct ring *after = place(way, members, count);
		struct ring_diff diff = ring_diff(before, after, count);

		worst = fmax(worst, diff.moved / diff.minimum);
		members[i % count].weight = 100;
	}
	return worst;
}

static void a_change_moves_little(void **state)
{
	const uint32_t weights[] = { 0,	 200, 1000, 50,	 0,   0,   1,	      70,
				     90, 99,  101,  110, 140, 150, MAX_WEIGHT };

	assert_true(worst_churn(BALANCED, 1000, weights, G_N_ELEMENTS(weights)) <= 2.5);
	assert_true(worst_churn(KETAMA, 10, weights, 4) == 1);
	assert_true(worst_churn(SLOTS, 10, weights, 4) <= 1.2);
	assert_true(worst_churn(SLOTS, 100, weights, 4) <= 2.3);
}

static void slots_are_whole_and_within_one_of_the_weights(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(3);

	for (uint32_t count = 1; count <= MAX_SLOT_BACKENDS; count += 1 + count / 3) {
		g_autofree struct ring_member *members = random_members(random, count, MAX_WEIGHT);
		g_autofree struct ring *ring = place(SLOTS, members, count);

		for (uint32_t i = 0; i < ring->count; i++)
			assert_int_equal(ring->arcs[i].start % (1 << RING_SLOT_SHIFT), 0);
		assert_shares(SLOTS, members, count, 0, (1 << RING_SLOT_SHIFT) - 1);
	}
}

static void order_and_idle_members_change_nothing(void **state)
{
	enum { COUNT = 700 };
	g_autoptr(GRand) random = g_rand_new_with_seed(4);
	g_autofree struct ring_member *members = random_members(random, COUNT, 4);
	struct ring_member shuffled[COUNT + 1] = { [COUNT] = { "idle", 0 } };
	uint32_t names[COUNT + 1] = { 0 };

	for (uint32_t i = 0; i < COUNT; i++)
		shuffled[i] = members[names[i] = i * 337 % COUNT];
	for (enum way way = 0; way < WAYS; way++) {
		g_autofree struct ring *ring = place(way, members, COUNT);
		g_autofree struct ring *other = place(way, shuffled, COUNT + 1);
		g_autofree struct ring *renamed = ring_rename(other, names, nullptr);

		assert_true(way != KETAMA || ring->collisions > 0);
		assert_same_ring(ring, renamed);
		assert_int_equal(ring_fingerprint(ring, members, COUNT),
				 ring_fingerprint(other, shuffled, COUNT + 1));
	}
}

static void only_the_ratios_of_weights_matter(void **state)
{
	g_autofree struct ring_member *small = members_new(20, 3, 0),
				      *large = members_new(20, 0, 0);

	small[0].weight = 1;
	small[1].weight = 4;
	small[2].weight = 5;
	for (int i = 0; i < 20; i++)
		large[i].weight = small[i].weight * 777;
	for (enum way way = BALANCED; way < WAYS; way += SLOTS) {
		g_autofree struct ring *a = place(way, small, 20), *b = place(way, large, 20);

		assert_same_ring(a, b);
	}
}

/* Walks each member's chain with zlib. A point belongs to its member, unless a lower key has it. */
static void assert_chains(uint32_t count, uint32_t points)
{
	g_autofree struct ring_member *members = members_new(count, 1, 0);
	g_autofree struct ring *ring = ring_place(RING_KETAMA, points, members, count, nullptr);
	uint32_t lost = 0;

	assert_well_formed(ring, count);
	for (uint32_t i = 0; i < count; i++) {
		g_autofree char *server = g_strdelimit(g_strdup(members[i].key), ":", '\0');
		uint32_t base = crc32(0, (Bytef *)server, strlen(members[i].key)), point = 0;

		for (uint32_t n = 0; n < points; n++) {
			point = crc32(base, (Bytef *)&(uint32_t){ GUINT32_TO_LE(point) }, 4);
			assert_true(strcmp(members[owner_at(ring, point)].key, members[i].key) <=
				    0);
			lost += owner_at(ring, point) != i;
		}
	}
	assert_int_equal(lost, ring->collisions);
	assert_int_equal(ring->points, count * points);
}

static void ketama_points_are_chains_of_crc32(void **state)
{
	for (uint32_t points = 1; points < 20; points++)
		assert_chains(3, points);
	assert_chains(1000, 160);
	assert_chains(300, 2000);
}

static void a_ketama_key_falls_at_its_crc32(void **state)
{
	uint8_t key[100];

	for (size_t size = 0; size < sizeof(key); size++) {
		key[size] = size * 151;
		assert_int_equal(ring_position(RING_KETAMA, key, size), crc32(0, key, size));
	}
}

static void what_cannot_be_placed_is_refused(void **state)
{
	g_autofree struct ring_member *members = members_new(MAX_SLOT_BACKENDS + 1, MAX_WEIGHT, 0);

	assert_null(ring_place(RING_KETAMA, UINT16_MAX, members, 2, nullptr));
	assert_null(ring_place_slots(members, MAX_SLOT_BACKENDS + 1, nullptr));
	members[0].weight = 0;
	assert_null(ring_place(RING_BALANCED, 64, members, 1, nullptr));
	assert_null(ring_place_slots(members, 0, nullptr));
}

/* A fleet may mix releases, so these never change. */
static void recorded_fingerprints(void **state)
{
	static const struct {
		enum ring_kind kind;
		uint32_t points, count, every, usual, other;
		uint64_t fingerprint;
	} records[] = {
		{ RING_BALANCED, 64, 3, 1, 1, 1, 0x87f88ea924dba24c },
		{ RING_BALANCED, 64, 1000, 1, 1, 1, 0x6a53c6a16ab0838a },
		{ RING_BALANCED, 64, 100, 10, 10, 17, 0x56ca184f86b596fb },
		{ RING_BALANCED, 64, 300, 150, 1, MAX_WEIGHT, 0x4ba61ba97e336773 },
		{ RING_BALANCED, 64, 50, 7, MAX_WEIGHT, 1, 0xa16ac755df10caf5 },
		{ RING_BALANCED, 1, 100, 2, 1, 3, 0x1f8d7cc6069869c2 },
		{ RING_KETAMA, 160, 1000, 2, 1, 3, 0xe66ff94f2a69768e },
		{ RING_KETAMA, 0, 100, 3, 2, 5, 0x741619d93c4e35c2 }, /* no points: slots */
	};

	for (size_t r = 0; r < G_N_ELEMENTS(records); r++) {
		uint32_t count = records[r].count;
		g_autofree struct ring_member *members = members_new(count, records[r].usual, 0);

		for (uint32_t i = 0; i < count; i += records[r].every)
			members[i].weight = records[r].other;
		g_autofree struct ring *ring =
			records[r].points ? ring_place(records[r].kind, records[r].points, members,
						       count, nullptr)
					  : place(SLOTS, members, count);

		assert_int_equal(ring_fingerprint(ring, members, count), records[r].fingerprint);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(balanced_shares_for_any_mix),
		cmocka_unit_test(balanced_shares_of_ten_thousand),
		cmocka_unit_test(balanced_shares_of_a_few_giants_among_dwarfs),
		cmocka_unit_test(every_backend_keeps_a_share_when_points_collide),
		cmocka_unit_test(a_position_goes_to_the_point_that_reaches_it_first),
		cmocka_unit_test(a_change_moves_little),
		cmocka_unit_test(slots_are_whole_and_within_one_of_the_weights),
		cmocka_unit_test(order_and_idle_members_change_nothing),
		cmocka_unit_test(only_the_ratios_of_weights_matter),
		cmocka_unit_test(ketama_points_are_chains_of_crc32),
		cmocka_unit_test(a_ketama_key_falls_at_its_crc32),
		cmocka_unit_test(what_cannot_be_placed_is_refused),
		cmocka_unit_test(recorded_fingerprints),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
