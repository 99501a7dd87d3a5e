/* A text that is read after another must give what it gives when it is read alone. */
#include "rings.h"

#include "config/config.h"
#include "config/memo.h"

/* Each place gets one edit in this many, which keeps the test short. */
enum { STRIDE = 5 };

static const char *const samples[] = {
	"# Ünïcödé moves libyaml's marks.\n"
	"interfaces: [eth0]\n"
	"x-check: &check {http: /ready}\n"
	"pools:\n"
	"  - name: web\n"
	"    backends:\n"
	"      - 192.0.2.1\n"
	"      - {address: 192.0.2.2, name: \"café\"}\n"
	"  # between\n"
	"  - {name: flow, backends: [192.0.2.3]}\n"
	"  - name: aliased\n"
	"    health: *check\n"
	"    backends: [192.0.2.4]\n"
	"  -\n"
	"    backends:\n"
	"    - 192.0.2.5\n"
	"    name: last\n"
	"services:\n"
	"- name: www\n"
	"  listen: 203.0.113.1:80\n"
	"  pool: web\n"
	"- listen: 203.0.113.1:81\n"
	"  pool: flow\n"
	"  name: other",
	"{\"interfaces\": [\"eth0\"],\n"
	" \"services\": [{\"name\": \"a\", \"listen\": \"203.0.113.1:80\", \"pool\": \"p\"},\n"
	"  {\"name\": \"b\", \"listen\": \"203.0.113.1:81\", \"pool\": \"q\"}],\n"
	" \"pools\": [{\"name\": \"p\", \"backends\": [\"192.0.2.1\"]},\n"
	"  {\"name\": \"q\",\n"
	"   \"backends\": [\"192.0.2.2\", \"192.0.2.3\"]}]}\n",
};

static const char *const insertions[] = {
	" ",
	"\n",
	"#",
	"1",
	"x",
	"\"",
	"[",
	"{}",
	"- ",
	"&check ",
	"\r\n",
	"\n  ",
	"more",
	"\n    points: 8",
	"\n    - 192.0.2.9",
	"\n      - 192.0.2.9",
};

static struct config *read_both_ways(struct config_memo *memo, const char *text)
{
	g_autoptr(GBytes) bytes = g_bytes_new(text, strlen(text));
	g_autoptr(GError) expected = nullptr, error = nullptr;
	g_autoptr(Config) alone = config_parse("/f", text, strlen(text), &expected);
	struct config *config = config_parse_next(memo, "/f", bytes, &error);

	assert_string_equal(error ? error->message : "", expected ? expected->message : "");
	assert_int_equal(!config, !alone);
	if (config) {
		g_autoptr(GBytes) left = config_print(config), right = config_print(alone);

		assert_true(g_bytes_equal(left, right));
	}
	return config;
}

static void any_small_edit_reads_as_it_does_alone(void **state)
{
	EACH_OF(sample, samples, G_N_ELEMENTS(samples)) {
		g_autoptr(ConfigMemo) memo = config_memo_new();

		for (const char *at = *sample; *at; at = g_utf8_next_char(at)) {
			for (size_t i = (at - *sample) % STRIDE; i <= G_N_ELEMENTS(insertions);
			     i += STRIDE) {
				bool deletes = i == G_N_ELEMENTS(insertions);
				g_autofree char *edited =
					g_strdup_printf("%.*s%s%s", (int)(at - *sample), *sample,
							deletes ? "" : insertions[i],
							deletes ? g_utf8_next_char(at) : at);
				g_autoptr(Config) config = read_both_ways(memo, edited);

				if (config)
					config_unref(read_both_ways(memo, *sample));
			}
		}
	}
}

static void parts_that_did_not_change_are_shared(void **state)
{
	g_autoptr(ConfigMemo) memo = config_memo_new();
	g_autoptr(GString) text = g_string_new(samples[0]);
	g_autoptr(Config) old = read_both_ways(memo, text->str);

	/* Each edit is compared with a text that had cuts itself. */
	for (int host = 10; host < 13; host++) {
		g_autofree char *more = g_strdup_printf("\n      - 192.0.2.%d\n  # between", host);

		g_string_replace(text, "\n  # between", more, 1);

		g_autoptr(Config) new = read_both_ways(memo, text->str);

		for (guint i = 0; i < 4; i++)
			assert_int_equal(new->pools->pdata[i] == old->pools->pdata[i], i % 2);
		for (guint i = 0; i < 2; i++)
			assert_ptr_equal(new->services->pdata[i], old->services->pdata[i]);
	}
}

int main()
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_small_edit_reads_as_it_does_alone),
		cmocka_unit_test(parts_that_did_not_change_are_shared),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
