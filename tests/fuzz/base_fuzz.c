/* Whatever parses is shown in a form that parses to the same value. */
#include "base/endpoint.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup((const char *)data, size);
	g_autofree char *shown = printable((const char *)data, (gssize)size);
	struct endpoint endpoints[2];
	struct prefix prefixes[2];
	int64_t durations[2];
	double fraction;

	g_assert(g_utf8_validate(shown, -1, nullptr) && !strpbrk(shown, "\x1b\n\r"));
	if (endpoint_parse(text, endpoints, nullptr))
		g_assert(endpoint_parse(show_endpoint(endpoints).text, endpoints + 1, nullptr) &&
			 endpoint_same(endpoints, endpoints + 1));
	if (prefix_parse(text, prefixes, nullptr))
		g_assert(prefix_parse(show_prefix(prefixes).text, prefixes + 1, nullptr) &&
			 prefixes[0].length == prefixes[1].length &&
			 prefix_contains(prefixes, &prefixes[1].address));
	if (parse_duration(text, durations, nullptr))
		g_assert(parse_duration(show_duration(*durations).text, durations + 1, nullptr) &&
			 durations[0] == durations[1]);
	if (parse_percent(text, &fraction, nullptr))
		g_assert(fraction >= 0 && fraction <= 1);
	return 0;
}
