#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include "base/endpoint.h"

#include <cmocka.h>

#define REFUSED "refused"

/* Each case is an input and what it is shown as. */
#define EXPECT(convert, ...)                                                                       \
	for (const char *const *pair = (const char *const[]){ __VA_ARGS__, nullptr }; *pair;       \
	     pair += 2)                                                                            \
	assert_string_equal(convert(pair[0]).text, pair[1])

static const struct shown refused = { REFUSED };

static struct shown endpoint(const char *text)
{
	struct sockaddr_storage socket;
	struct endpoint parsed;

	if (!endpoint_parse(text, &parsed, nullptr))
		return refused;
	endpoint_to_socket(&parsed, &socket);
	parsed = endpoint_from_socket((struct sockaddr *)&socket);
	return show_endpoint(&parsed);
}

static void test_endpoints(void **state)
{
	EXPECT(endpoint, "192.0.2.1", "192.0.2.1", "192.0.2.1:65535", "192.0.2.1:65535");
	EXPECT(endpoint, "[2001:DB8:0::1]:80", "[2001:db8::1]:80", "[::1]", "::1");
	EXPECT(endpoint, "::ffff:192.0.2.1", "192.0.2.1", "2001:db8::1:80", "2001:db8::1:80");
	EXPECT(endpoint, "", REFUSED, "192.0.2", REFUSED, "192.0.2.01", REFUSED, "[::1", REFUSED);
	EXPECT(endpoint, "192.0.2.1:", REFUSED, "192.0.2.1:0", REFUSED, "[::1]:65536", REFUSED);
	EXPECT(endpoint, "[::1]80", REFUSED, "192.0.2.1:+80", REFUSED, "fe80::1%eth0", REFUSED);
}

static struct shown prefix(const char *text)
{
	struct prefix parsed;

	return prefix_parse(text, &parsed, nullptr) ? show_prefix(&parsed) : refused;
}

static struct shown last(const char *text)
{
	struct prefix parsed;

	assert_true(prefix_parse(text, &parsed, nullptr));

	struct address address = prefix_last(&parsed);

	assert_true(prefix_contains(&parsed, &address));
	return show_address(&address);
}

static bool contains(const char *network, const char *host)
{
	struct address address;
	struct prefix parsed;

	assert_true(prefix_parse(network, &parsed, nullptr));
	assert_true(address_parse(host, &address, nullptr));
	return prefix_contains(&parsed, &address);
}

static void test_prefixes(void **state)
{
	EXPECT(prefix, "10.0.0.1", "10.0.0.1/32", "0.0.0.0/0", "0.0.0.0/0", "::/0", "::/0");
	EXPECT(prefix, "::ffff:10.0.0.0/104", "10.0.0.0/8", "10.0.0.1/31", REFUSED);
	EXPECT(prefix, "", REFUSED, "10.0.0.0/33", REFUSED, "::/129", REFUSED, "::/", REFUSED);
	EXPECT(last, "10.0.0.0/9", "10.127.255.255", "2001:db8::/127", "2001:db8::1");
	assert_false(contains("10.0.0.0/9", "10.128.0.0"));
	assert_false(contains("::/0", "10.0.0.1"));
	assert_false(contains("0.0.0.0/0", "::1"));
}

static struct shown duration(const char *text)
{
	int64_t milliseconds;

	return parse_duration(text, &milliseconds, nullptr) ? show_duration(milliseconds) : refused;
}

static void test_durations(void **state)
{
	EXPECT(duration, "0", "0s", "90m", "1h30m", "1.5S", "1s500ms", "1 h 5 m", "1h5m");
	EXPECT(duration, "0.1ms", "1ms", "365d", "365d", "366d", REFUSED, "5", REFUSED);
	EXPECT(duration, "", REFUSED, "s", REFUSED, "-1s", REFUSED, "1e3s", REFUSED, "1m5",
	       REFUSED);
}

static void test_numbers(void **state)
{
	uint64_t number;
	double fraction;

	assert_true(parse_number("010", 10, 10, &number, nullptr));
	assert_int_equal(number, 10);
	assert_false(parse_number("11", 0, 10, &number, nullptr));
	assert_false(parse_number("-1", 0, UINT64_MAX, &number, nullptr));
	assert_false(parse_number("18446744073709551616", 0, UINT64_MAX, &number, nullptr));
	assert_true(parse_percent("12.5%", &fraction, nullptr));
	assert_true(fraction == 0.125);
	assert_false(parse_percent("100.1", &fraction, nullptr));
	assert_false(parse_percent("nan", &fraction, nullptr));
	assert_string_equal(show_bytes(1536).text, "1.5 KiB");
}

static void test_printable(void **state)
{
	static const char text[] = "\u00e9\x1b\0\xff\xc2\x9b\xe2\x82";
	g_autofree char *shown = printable(text, sizeof(text) - 1);

	assert_string_equal(shown, "\u00e9\\x1b\\x00\\xff\\xc2\\x9b\\xe2\\x82");
}

static void test_errors(void **state)
{
	g_autoptr(GError) error = nullptr;

	errno = ENOENT;
	assert_false((fail)(&error, "%s: %m", "file"));
	assert_string_equal(error->message, "file: No such file or directory");
	assert_int_equal(error->code, ENOENT);
	g_clear_error(&error);
	assert_null(allocate(SIZE_MAX, 2, &error));
	assert_non_null(strstr(error->message, "out of memory"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_endpoints), cmocka_unit_test(test_prefixes),
		cmocka_unit_test(test_durations), cmocka_unit_test(test_numbers),
		cmocka_unit_test(test_printable), cmocka_unit_test(test_errors),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
