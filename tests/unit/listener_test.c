/* Only a listener in its first two slots gets a fast path, so the hash must spread usual configs.
 */
#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "base/endpoint.h"
#include "root.h"

enum { LISTENERS = 256, SLOTS = 4096 };

/* A random hash would put about 8 in a slot that is taken. */
static void assert_spread(const char *first_vip, int vip_step, int port_step)
{
	bool taken[SLOTS] = { 0 };
	struct endpoint at;
	int displaced = 0;

	assert_true(endpoint_parse(first_vip, &at, nullptr));
	for (int i = 0; i < LISTENERS; i++) {
		bool ipv6 = address_is_ipv6(&at.address);
		uint32_t key = listener_key(ipv6, IPPROTO_TCP, htons(at.port));
		uint32_t slot = listener_hash(&at.address, ipv6, key) % SLOTS;

		displaced += taken[slot];
		taken[slot] = true;
		at.address.words[3] = htonl(ntohl(at.address.words[3]) + vip_step);
		at.port += port_step;
	}
	assert_in_range(displaced, 0, 24);
}

static void consecutive_vips(void **state)
{
	assert_spread("203.0.113.0:80", 1, 0);
	assert_spread("[2001:db8::1]:80", 1, 0);
}

static void consecutive_networks(void **state)
{
	assert_spread("10.0.0.1:443", 256, 0);
	assert_spread("[2001:db8::1]:443", 65536, 0);
}

static void consecutive_ports(void **state)
{
	assert_spread("203.0.113.1:8000", 0, 1);
	assert_spread("[2001:db8::1]:8000", 0, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(consecutive_vips),
		cmocka_unit_test(consecutive_networks),
		cmocka_unit_test(consecutive_ports),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
