#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include "config/schema.h"

#include <cmocka.h>

static const char sample[] =
	"interfaces: eth0\n"
	"pools:\n"
	"  - name: web\n"
	"    backends: [192.0.2.1:80, 192.0.2.1:81, 192.0.2.2:80,\n"
	"               {address: 192.0.2.3, name: three, labels: [ssd, eu]}]\n"
	"  - {name: dns, backends: ['2001:DB8:0::1', 192.0.2.9:053]}\n"
	"  - {name: old, ring: ketama, backends: ['2001:DB8:0::1']}\n"
	"  - {name: cache, redis_cluster: [redis.example.com, 192.0.2.21]}\n"
	"services:\n"
	"  - {name: www, listen: 203.0.113.1:80, pool: web, require: ssd}\n"
	"  - {name: dns, listen: [203.0.113.2:53, 203.0.113.1:53], protocol: [udp, tcp],\n"
	"     pool: dns, forward: ipip}\n"
	"  - {name: slots, listen: 203.0.113.1:10000, pool: cache, steer: slot,\n"
	"     allow: 10.0.0.0/8}\n";

/* The sample with some texts replaced: from, to, from, to, ..., nullptr. */
static struct config *sample_with(const char *from, ...)
{
	g_autoptr(GString) text = g_string_new(sample);
	g_autoptr(GError) error = nullptr;
	va_list rest;

	va_start(rest, from);
	for (; from; from = va_arg(rest, const char *))
		assert_true(g_string_replace(text, from, va_arg(rest, const char *), 0));
	va_end(rest);

	struct config *config = config_parse("sample", text->str, text->len, &error);

	assert_string_equal(error ? error->message : "", "");
	return config;
}

/* Releases both. */
static void assert_same(struct config *actual, struct config *expected)
{
	assert_non_null(actual);

	g_autoptr(GBytes) left = config_print(actual), right = config_print(expected);

	assert_true(g_bytes_equal(left, right));
	assert_int_equal(actual->digest, expected->digest);
	assert_int_equal(actual->points, expected->points);
	assert_int_equal(actual->backend_count, expected->backend_count);
	config_unref(actual);
	config_unref(expected);
}

static void assert_refused(const void *result, GError **error, const char *words)
{
	assert_null(result);
	assert_string_equal(strstr((*error)->message, words) ? words : (*error)->message, words);
	g_clear_error(error);
}

static void test_defaults(void **state)
{
	g_autoptr(Config) config = sample_with(nullptr);
	const struct pool *web = config_pool(config, "web", nullptr);
	const struct service *www = config->services->pdata[0];

	assert_int_equal(config->settings->tracked_flows, 262144);
	assert_int_equal(config->settings->nat_flows, 1048576);
	assert_int_equal(config->settings->nat_first_port, 1024);
	assert_int_equal(config->settings->nat_last_port, 65535);
	assert_int_equal(web->points, 64);
	assert_int_equal(config_pool(config, "old", nullptr)->points, 160);
	assert_int_equal(web->health.kind, HEALTH_DEFAULT);
	assert_int_equal(web->health.interval, 2000);
	assert_int_equal(web->backends[0].weight, 1);
	assert_null(web->backends[0].labels[0]);
	assert_int_equal(www->forward, FORWARD_NAT);
	assert_int_equal(www->gue_port, 6080);
	assert_int_equal(service_flow_timeout(www, IPPROTO_TCP), 900000);
	assert_int_equal(service_flow_timeout(www, IPPROTO_UDP), 30000);
	assert_string_equal(config_pool(config, "cache", nullptr)->redis_cluster[0],
			    "redis.example.com:6379");
}

static void test_listeners(void **state)
{
	g_autoptr(Config) config = sample_with(nullptr);
	const struct service *dns = g_hash_table_lookup(config->services_by_name, "dns");
	const struct service *slots = g_hash_table_lookup(config->services_by_name, "slots");

	assert_int_equal(dns->listener_count, 4);
	for (int i = 0; i < 4; i++) {
		assert_string_equal(show_listener(&dns->listeners[i]).text,
				    i < 2 ? "203.0.113.1:53" : "203.0.113.2:53");
		assert_int_equal(dns->listeners[i].protocol, i % 2 ? IPPROTO_UDP : IPPROTO_TCP);
	}
	assert_string_equal(show_listener(slots->listeners).text, "203.0.113.1:10000-26383");
}

static void test_keys_and_lookup(void **state)
{
	g_autoptr(Config) config = sample_with(nullptr);
	g_autoptr(GError) error = nullptr;
	const struct pool *web = config->pools->pdata[0], *dns = config->pools->pdata[1];
	const struct pool *old = config->pools->pdata[2];

	assert_string_equal(backend_key(web, &web->backends[3]), "three");
	assert_string_equal(backend_key(dns, &dns->backends[0]), "2001:db8::1");
	assert_string_equal(backend_key(dns, &dns->backends[1]), "192.0.2.9:53");
	assert_string_equal(backend_key(old, &old->backends[0]), "2001:DB8:0::1");
	assert_ptr_equal(pool_backend(web, "192.0.2.1:81", nullptr), &web->backends[1]);
	assert_ptr_equal(pool_backend(web, "192.0.2.2", nullptr), &web->backends[2]);
	assert_ptr_equal(pool_backend(web, "three", nullptr), &web->backends[3]);
	assert_ptr_equal(pool_backend(dns, "[2001:db8::1]", nullptr), &dns->backends[0]);
	assert_refused(pool_backend(web, "192.0.2.1", &error), &error, "add the port");
	assert_refused(pool_backend(web, "192.0.2.2:81", &error), &error, "has no backend");
	assert_refused(config_pool(config, "zzz", &error), &error, "web, dns, old, cache");
}

static void test_digests_follow_meaning(void **state)
{
	g_autoptr(Config) config = sample_with(nullptr);
	g_autoptr(Config) same =
		sample_with("192.0.2.1:80, 192.0.2.1:81", "192.0.2.1:81, 192.0.2.1:80", "ssd, eu",
			    "eu, ssd, eu", "name: web", "name: web\n    points: 64", nullptr);
	static const char *const changes[][2] = { { "eth0", "eth1" },  { ":81", ":82" },
						  { "three", "four" }, { "ipip", "gue" },
						  { "/8", "/9" },      { "ketama", "balanced" } };

	assert_int_equal(config->digest, same->digest);
	for (size_t i = 0; i < G_N_ELEMENTS(changes); i++) {
		g_autoptr(Config) other = sample_with(changes[i][0], changes[i][1], nullptr);

		assert_int_not_equal(config->digest, other->digest);
	}
}

static void test_edits_equal_files(void **state)
{
	g_autoptr(Config) config = sample_with(nullptr);
	struct backend added = { "192.0.2.4", .weight = 7,
				 .labels = (char *[]){ "ssd", "a", nullptr } };
	struct config *edited = config_set_weight(config, "web", "three", 5, nullptr);

	assert_ptr_equal(edited->pools->pdata[1], config->pools->pdata[1]);
	assert_same(edited, sample_with("three", "three, weight: 5", nullptr));
	assert_same(config_remove_backend(config, "web", "192.0.2.1:81", nullptr),
		    sample_with("192.0.2.1:81,", "", nullptr));
	assert_same(config_add_backend(config, "web", &added, nullptr),
		    sample_with("eu]}", "eu]}, {address: 192.0.2.4, weight: 7, labels: [a, ssd]}",
				nullptr));
	assert_same(config_ref(config), sample_with(nullptr));
}

static void test_edits_are_checked(void **state)
{
	g_autoptr(Config) config = sample_with(nullptr);
	g_autoptr(GError) error = nullptr;
	static const char *const bad[][4] = {
		{ "web", "192.0.2.1:80", nullptr, "duplicate backend" },
		{ "web", "192.0.2.5", "three", "duplicate backend name" },
		{ "web", "192.0.2.5", "\xff", "not UTF-8" },
		{ "web", "127.0.0.1", nullptr, "loopback" },
		{ "dns", "192.0.2.5:54", nullptr, "cannot change the port" },
		{ "dns", "203.0.113.2", nullptr, "would loop" },
		{ "cache", "192.0.2.5", nullptr, "follows a Redis cluster" },
		{ "wbe", "192.0.2.5", nullptr, "did you mean" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
		struct backend backend = { (char *)bad[i][1], .name = (char *)bad[i][2] };

		assert_refused(config_add_backend(config, bad[i][0], &backend, &error), &error,
			       bad[i][3]);
	}
	assert_refused(config_set_weight(config, "web", "three", 0, &error), &error, "above 0");
	assert_refused(config_set_weight(config, "web", "three", 65536, &error), &error, "65535");
	assert_refused(config_remove_backend(config, "old", "2001:db8::1", &error), &error,
		       "empty");
}

static void test_restore(void **state)
{
	g_autoptr(Config) earlier = sample_with(nullptr);
	g_autoptr(Config) changed =
		sample_with(":81", ":82", "require: ssd", "require: eu", "ipip", "gue", nullptr);
	g_autoptr(Config) renamed = sample_with("web", "new", nullptr);
	g_autoptr(Config) restored = config_restore_pool(renamed, earlier, "new", nullptr);

	assert_same(config_restore_pool(changed, earlier, "web", nullptr),
		    sample_with("ipip", "gue", nullptr));
	assert_null(config_pool(restored, "new", nullptr));
	assert_int_equal(restored->digest, earlier->digest);
}

/* The table under the heading has a row for each key, in order, and the default of each number. */
static void assert_documented(const char *manual, const char *heading, const struct shape *shape)
{
	const char *row = strstr(strstr(manual, heading), "|---|\n") + strlen("|---|\n");

	for (const struct key *key = shape->keys; key->name; key++) {
		g_autoptr(GString) start = g_string_new(nullptr);

		g_string_printf(start, "| `%s` |", key->name);
		if (key->example)
			g_string_append(start, " required |");
		else if (key->type == &number_type && key->preset >= key->least)
			g_string_append_printf(start, " `%ld` |", (long)key->preset);
		else if (key->type == &duration_type && key->preset >= 0)
			g_string_append_printf(start, " `%s` |", show_duration(key->preset).text);
		else if (key->type == &choice_type)
			g_string_append_printf(start, " `%s` |", key->words[0]);

		g_autofree char *line = g_strndup(row, strcspn(row, "\n"));

		assert_string_equal(g_str_has_prefix(line, start->str) ? start->str : line,
				    start->str);
		for (const char *const *word = key->words; word && *word; word++)
			assert_non_null(strstr(line, *word));
		row += strlen(line) + 1;
	}
	assert_int_equal(*row, '\n');
}

static const struct shape *shape_under(const struct shape *shape, const char *name)
{
	const struct key *key = shape->keys;

	while (strcmp(key->name, name))
		key++;
	return key->shape;
}

static void test_the_manual_has_every_key(void **state)
{
	g_autofree char *manual = nullptr;

	assert_true(g_file_get_contents("docs/config.md", &manual, nullptr, nullptr));
	assert_documented(manual, "# Top level", &config_shape);
	assert_documented(manual, "# NAT", shape_under(&config_shape, "nat"));
	assert_documented(manual, "# Announce", shape_under(&config_shape, "announce"));
	assert_documented(manual, "# Pools", &pool_shape);
	assert_documented(manual, "# Backends", &backend_shape);
	assert_documented(manual, "# Services", &service_shape);
	assert_documented(manual, "# Health checks", shape_under(&pool_shape, "health"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_defaults),
		cmocka_unit_test(test_listeners),
		cmocka_unit_test(test_keys_and_lookup),
		cmocka_unit_test(test_digests_follow_meaning),
		cmocka_unit_test(test_edits_equal_files),
		cmocka_unit_test(test_edits_are_checked),
		cmocka_unit_test(test_restore),
		cmocka_unit_test(test_the_manual_has_every_key),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
