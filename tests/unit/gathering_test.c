#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include "gateway/io/gathering.h"

#include <cmocka.h>

/* A tenth of a second of turns with one event each. One wait in ten is an hour. */
static uint32_t pause_after(struct gathering *gathering, uint32_t peers, uint32_t events,
			    int64_t wait)
{
	for (uint32_t event = 0; event < events; event++) {
		gathering_note_turn(gathering, 1);
		gathering_note_wait(gathering, event % 10 ? wait : 3600000000);
	}
	gathering_review(gathering, peers);
	return gathering_pause(gathering);
}

static void few_peers_never_wait(void **state)
{
	assert_int_equal(pause_after(&(struct gathering){ 0 }, 1, 50000, 50), 0);
	assert_int_equal(pause_after(&(struct gathering){ 0 }, 15, 50000, 5000), 0);
}

static void a_pause_must_be_likely_to_gather_something(void **state)
{
	assert_int_equal(pause_after(&(struct gathering){ 0 }, 50, 3000, 100), 0);
	assert_int_equal(pause_after(&(struct gathering){ 0 }, 50, 150, 5000), 0);
	assert_int_equal(pause_after(&(struct gathering){ 0 }, 50, 4000, 100), 50);
}

static void the_pause_follows_the_usual_wait_within_a_limit(void **state)
{
	struct gathering gathering = { 0 };

	assert_in_range(pause_after(&gathering, 50, 1000, 1600), 190, 210);
	assert_int_equal(pause_after(&gathering, 50, 1000, 1000000), 500);
	assert_int_equal(pause_after(&gathering, 50, 1000, 100), 0);
}

static void a_large_turn_is_followed_by_no_pause(void **state)
{
	struct gathering gathering = { 0 };

	assert_int_not_equal(pause_after(&gathering, 50, 1000, 1600), 0);
	gathering_note_turn(&gathering, 32);
	assert_int_equal(gathering_pause(&gathering), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(few_peers_never_wait),
		cmocka_unit_test(a_pause_must_be_likely_to_gather_something),
		cmocka_unit_test(the_pause_follows_the_usual_wait_within_a_limit),
		cmocka_unit_test(a_large_turn_is_followed_by_no_pause),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
