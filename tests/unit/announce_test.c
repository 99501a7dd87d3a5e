#include "namespace.h"
#include "net/announce.h"

#define ROUTES "{ ip -4 route show table 1000; ip -6 route show table 1000; } | "
#define OURS ROUTES "awk '/proto 114/ { print $1, $3 }'"

static void holds_exactly_the_set(void **state)
{
	enter_namespace();
	struct address vips[] = { address_of("192.0.2.1"), address_of("2001:db8::1"),
				  address_of("192.0.2.1"), address_of("192.0.2.2") };

	assert_true(announce_set(1000, nullptr, 0, nullptr));
	assert_true(announce_set(1001, vips + 3, 1, nullptr));
	shell("ip route add blackhole 192.0.2.1 table 1000\n"
	      "ip route add blackhole 2001:db8::1 table 1000");
	assert_true(announce_set(1000, vips, 3, nullptr));
	assert_string_equal(shell(OURS), "192.0.2.1 lo\n2001:db8::1 lo\n");
	assert_true(announce_set(1000, vips + 2, 2, nullptr));
	assert_string_equal(shell(OURS), "192.0.2.1 lo\n192.0.2.2 lo\n");
	assert_true(announce_set(1000, nullptr, 0, nullptr));
	assert_string_equal(shell(OURS), "");
	assert_string_equal(shell(ROUTES "wc -l"), "2\n");
	assert_mentions(shell("ip route show table 1001"), "192.0.2.2");
	assert_false(announce_set(255, vips, 1, nullptr));
}

static void leaves_alone_a_route_that_stays(void **state)
{
	enter_namespace();
	struct address vips[] = { address_of("192.0.2.1"), address_of("2001:db8::1") };

	assert_true(announce_set(1000, vips, 1, nullptr));
	/* The mark would not survive the route being made again. */
	shell("ip route change 192.0.2.1 dev lo table 1000 proto 114 metric 2114 mtu 1234");
	assert_true(announce_set(1000, vips, 2, nullptr));
	assert_mentions(shell(ROUTES "cat"), "mtu 1234");
}

static void takes_over_the_blackhole_routes_of_the_first_release(void **state)
{
	enter_namespace();
	struct address vips[] = { address_of("192.0.2.1"), address_of("2001:db8::1") };

	shell("for vip in 192.0.2.1 192.0.2.2 2001:db8::1 2001:db8::2; do\n"
	      "ip route add blackhole $vip table 1000 proto 114 metric 2114; done");
	assert_true(announce_set(1000, vips, 2, nullptr));
	assert_string_equal(shell(OURS), "192.0.2.1 lo\n2001:db8::1 lo\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(holds_exactly_the_set),
		cmocka_unit_test(leaves_alone_a_route_that_stays),
		cmocka_unit_test(takes_over_the_blackhole_routes_of_the_first_release),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
