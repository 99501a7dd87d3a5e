#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include "base/metrics.h"

#include <cmocka.h>

static void labels_stay_text_and_counts_stay_exact(void **state)
{
	g_autoptr(GString) page = g_string_new(nullptr);

	metric_family(page, "m", "gauge", "one\n\"two\"");
	metric_sample(page, "m", 9007199254740991.0, nullptr);
	metric_sample(page, "m", 0.25, "a", "\"}\\\n\xff", "b", "", nullptr);
	assert_string_equal(page->str,
			    "# HELP m one\\n\"two\"\n# TYPE m gauge\nm 9007199254740991\n"
			    "m{a=\"\\\"}\\\\\\n\xef\xbf\xbd\",b=\"\"} 0.25\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		labels_stay_text_and_counts_stay_exact) };

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
