/* The compiler, which needs neither root nor a network. */
#include "rings.h"

#include <netinet/in.h>

#include "compile/compile.h"

#define SERVICE(name, ports)                                                                       \
	"{name: " name ", listen: '203.0.113.1:" ports "', pool: web, forward: ipip}"
#define CONFIG(backends, services)                                                                 \
	"interfaces: [eth0]\npools: [{name: web, backends: [" backends "]}]\nservices: [" services \
	"]"

#define TWO "192.0.2.1, 192.0.2.2"
#define THREE TWO ", 192.0.2.3"

static struct intent *intent_of(const char *text)
{
	g_autoptr(Config) config = config_parse("test.yaml", text, strlen(text), nullptr);
	struct intent *intent = intent_new();

	assert_non_null(config);
	intent_advance(intent, config);
	return intent;
}

/* With the health that `previous` has. That may be nullptr. */
static struct snapshot *compile_after(const struct snapshot *previous, const struct intent *intent)
{
	g_autoptr(GArray) nobody = backend_list_new(0);
	g_autoptr(Snapshot) nothing = snapshot_new(nobody);

	previous = previous ? previous : nothing;

	struct snapshot *snapshot = compile(
		&(struct compile_input){
			COMPILE_LIVE, intent, { previous->backends, 1000 }, .previous = previous },
		nullptr);

	assert_non_null(snapshot);
	return snapshot;
}

static struct snapshot *compile_text(const struct snapshot *previous, const char *text)
{
	g_autoptr(Intent) intent = intent_of(text);

	return compile_after(previous, intent);
}

static struct listener_state *listener_at(const struct snapshot *snapshot, guint index)
{
	assert_true(index < snapshot->listeners->len);
	return &g_array_index(snapshot->listeners, struct listener_state, index);
}

static double share_of(const struct snapshot *snapshot, uint32_t backend)
{
	return packed_ring_share(listener_at(snapshot, 0)->transition->packed, backend);
}

static void set_down(struct snapshot *snapshot, uint32_t id)
{
	struct backend_entry *entry = &g_array_index(snapshot->backends, struct backend_entry, id);

	entry->down = true;
	entry->effective_weight = 0;
}

static void it_changes_no_input_and_repeats_itself(void **state)
{
	g_autoptr(Snapshot) live = compile_text(nullptr, CONFIG(TWO, SERVICE("www", "80")));
	g_autoptr(Snapshot) plan = compile_text(live, CONFIG(THREE, SERVICE("www", "80")));
	g_autoptr(Snapshot) again = compile_text(live, CONFIG(THREE, SERVICE("www", "80")));

	assert_int_equal(live->backends->len, 3);
	assert_null(listener_at(live, 0)->transition->motion);
	assert_int_equal(plan->backends->len, 4);
	assert_same_ring(listener_at(plan, 0)->transition->packed->ring,
			 listener_at(again, 0)->transition->packed->ring);
	assert_same_ring(listener_at(plan, 0)->transition->motion->ring,
			 listener_at(again, 0)->transition->motion->ring);
}

static void backends_keep_their_numbers_and_new_ones_fill_gaps(void **state)
{
	g_autoptr(Snapshot) live = compile_text(nullptr, CONFIG(THREE, SERVICE("www", "80")));
	g_autoptr(Snapshot) fewer = compile_text(live, CONFIG("192.0.2.3", SERVICE("other", "81")));

	assert_true(share_of(fewer, 3) == 1);
	g_array_index(fewer->backends, struct backend_entry, 2).used = false;

	g_autoptr(Snapshot) more =
		compile_text(fewer, CONFIG("192.0.2.3, 192.0.2.9", SERVICE("other", "81")));

	assert_string_equal(show_endpoint(&backend_list_at(more->backends, 2)->at).text,
			    "192.0.2.9");
	assert_float_equal(share_of(more, 2), 0.5, 0.001);
}

static void a_renamed_service_keeps_its_transition(void **state)
{
	g_autoptr(Snapshot) first = compile_text(nullptr, CONFIG(TWO, SERVICE("www", "80")));
	g_autoptr(Snapshot) moving = compile_text(first, CONFIG(THREE, SERVICE("www", "80")));
	g_autoptr(Snapshot) renamed = compile_text(moving, CONFIG(THREE, SERVICE("new", "80-89")));

	assert_ptr_equal(listener_at(renamed, 0)->transition, listener_at(moving, 0)->transition);
	assert_int_equal(listener_at(renamed, 0)->at.last, 80);
	assert_null(listener_at(renamed, 1)->transition->motion);
}

static void health_and_drains_are_just_other_rings(void **state)
{
	g_autoptr(Intent) intent = intent_of(CONFIG(THREE, SERVICE("www", "80")));
	g_autoptr(Snapshot) live = compile_after(nullptr, intent);

	set_down(live, 1);
	intent_set_drained(intent, "web", &backend_list_at(live->backends, 2)->at, true);

	g_autoptr(Snapshot) one_left = compile_after(live, intent);

	assert_true(share_of(one_left, 3) == 1 && !listener_at(one_left, 0)->all_down);
	assert_float_equal(listener_at(one_left, 0)->transition->moving, 2.0 / 3, 0.001);
	set_down(one_left, 3);

	g_autoptr(Snapshot) none_left = compile_after(one_left, intent);

	assert_true(listener_at(none_left, 0)->all_down);
	assert_true(share_of(none_left, 1) > 0 && share_of(none_left, 2) == 0);
}

static void backups_wait_on_a_ring_of_their_own(void **state)
{
	g_autoptr(Intent) intent =
		intent_of(CONFIG(TWO ", {address: 192.0.2.3, backup: true}, {address: 192.0.2.4, "
				     "backup: true, weight: 3}",
				 SERVICE("www", "80")));
	g_autoptr(Snapshot) without = compile_text(nullptr, CONFIG(TWO, SERVICE("www", "80")));
	g_autoptr(Snapshot) live = compile_after(without, intent);

	assert_same_ring(listener_at(live, 0)->transition->packed->ring,
			 listener_at(without, 0)->transition->packed->ring);
	set_down(live, 1);

	g_autoptr(Snapshot) one_left = compile_after(live, intent);

	assert_true(share_of(one_left, 2) == 1);
	set_down(one_left, 2);

	g_autoptr(Snapshot) backups = compile_after(one_left, intent);

	assert_float_equal(share_of(backups, 4), 0.75, 0.001);
	assert_false(listener_at(backups, 0)->all_down);
	set_down(backups, 3);
	set_down(backups, 4);

	g_autoptr(Snapshot) none_left = compile_after(backups, intent);

	assert_true(listener_at(none_left, 0)->all_down);
	assert_float_equal(share_of(none_left, 1) + share_of(none_left, 2), 1, 0.000001);
}

static void a_migration_moves_its_fraction(void **state)
{
	g_autoptr(Intent) before = intent_of(CONFIG(TWO, SERVICE("www", "80")));
	g_autoptr(Intent) after = intent_of(CONFIG("192.0.2.3", SERVICE("www", "80")));
	g_autoptr(Snapshot) live = compile_after(nullptr, before);

	intent_add_migration(after, &(struct migration){ "web", before->config, .fraction = 0.3 });

	g_autoptr(Snapshot) migrating = compile_after(live, after);

	assert_float_equal(share_of(migrating, 3), 0.3, 0.001);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_changes_no_input_and_repeats_itself),
		cmocka_unit_test(backends_keep_their_numbers_and_new_ones_fill_gaps),
		cmocka_unit_test(a_renamed_service_keeps_its_transition),
		cmocka_unit_test(health_and_drains_are_just_other_rings),
		cmocka_unit_test(backups_wait_on_a_ring_of_their_own),
		cmocka_unit_test(a_migration_moves_its_fraction),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
