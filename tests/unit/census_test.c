#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include "redis/census.h"

#include <cmocka.h>

#define NODE(id, port, flags, epoch, slots)                                                        \
	id " 192.0.2.1:" #port "@1,vip.example " flags " - 0 0 " #epoch " connected" slots "\n"
#define A(flags, epoch, slots) NODE("a", 1, flags, epoch, slots)
#define B(flags, epoch, slots) NODE("b", 2, flags, epoch, slots)
#define C(flags, epoch, slots) NODE("c", 3, flags, epoch, slots)

#define A_AT_FIRST A("myself,master", 1, " 0-99") B("master", 2, " 100-199") C("slave", 1, "")
#define B_AT_FIRST A("master", 1, " 0-99") B("myself,master", 2, " 100-199") C("slave", 1, "")

/* Whether the topology changed. */
static bool hear(struct census *census, int64_t now, const char *view)
{
	const struct address source = address_from_ipv4(0x090200c0);

	census_add_view(census, view, &source, ENDPOINT_NOT_ASKED, now, nullptr);
	return census_settle(census);
}

static const char *owner(const struct census *census, uint32_t slot)
{
	const struct redis_node *node = topology_owner(census->topology, slot);

	return node ? node->id : "nobody";
}

static int set_up(void **state)
{
	*state = census_new(nullptr, 0);
	return !hear(*state, 10000, A_AT_FIRST) || hear(*state, 10000, B_AT_FIRST);
}

static int tear_down(void **state)
{
	census_free(*state);
	return 0;
}

static void stale_views_do_not_undo_a_failover(void **state)
{
	assert_true(hear(*state, 10100,
			 A("master,fail", 1, "") B("master", 2, " 100-199")
				 C("myself,master", 3, " 0-99")));
	assert_false(hear(*state, 10200, B_AT_FIRST));
	assert_false(hear(*state, 10300, A_AT_FIRST));
	assert_string_equal(owner(*state, 0), "c");
}

static void a_move_without_a_new_epoch_does_not_flap(void **state)
{
	assert_true(
		hear(*state, 10100, A("master", 1, " 1-99") B("myself,master", 2, " 0 100-199")));
	assert_false(hear(*state, 10200, A_AT_FIRST));
	assert_string_equal(owner(*state, 0), "b");
}

static void a_slot_keeps_its_owner_until_it_is_claimed(void **state)
{
	assert_false(hear(*state, 10100, A("myself,master", 1, " 1-99 [0->-b]")));
	assert_string_equal(owner(*state, 0), "a");
	assert_string_equal(owner(*state, 200), "nobody");
}

static void a_node_leaves_once_no_other_lists_it(void **state)
{
	const char *view = A("myself,master", 1, " 0-99") B("master", 2, " 100-199");

	assert_false(hear(*state, 10100, view));
	assert_true(hear(*state, 12000, view));
	assert_int_equal(((struct census *)*state)->topology->node_count, 2);
}

static void strangers_count_only_when_the_cluster_is_silent(void **state)
{
	const char *stranger = "z :1@1 myself,master - 0 0 0 connected 0-16383\n";

	assert_false(hear(*state, 10100, stranger));
	assert_false(hear(*state, 20000, A("myself,master", 0, "")));
	assert_true(hear(*state, 20000, stranger));

	const struct topology *topology = ((struct census *)*state)->topology;

	assert_int_equal(topology->node_count, 1);
	assert_string_equal(show_node(&topology->nodes[0]).text, "192.0.2.9:1");
}

static void a_saved_topology_is_taken_up_unchanged(void **state)
{
	json_t *json = topology_to_json(((struct census *)*state)->topology);
	g_autoptr(Topology) saved = topology_from_json(json, nullptr);
	struct census *census = census_new(saved, 0);

	assert_string_equal(saved->nodes[1].hostname, "vip.example");
	assert_int_equal(saved->nodes[1].slot_count, 100);
	assert_false(hear(census, 5000, B_AT_FIRST));
	json_object_set_new(json_array_get(json_object_get(json, "nodes"), 0), "slots",
			    json_pack("[[ii]]", 0, SLOT_COUNT));
	assert_null(topology_from_json(json, nullptr));
	census_free(census);
	json_decref(json);
}

#define MOVED_A(flags) "a 192.0.2.7:1@1,vip.example " flags " - 0 0 1 connected 0-99\n"
#define B_KNOWS MOVED_A("master") B("myself,master", 2, " 100-199")

static void set_reach(struct census *census, enum reach reach)
{
	((struct member *)g_hash_table_lookup(census->by_id, "a"))->reach = reach;
}

static void a_stale_address_does_not_undo_a_move(void **state)
{
	struct census *census = *state;

	set_reach(census, REACH_SILENT);
	assert_true(hear(census, 10100, B_KNOWS));
	assert_false(hear(census, 10110, B_AT_FIRST));
	set_reach(census, REACH_ANSWERING);
	assert_false(hear(census, 10120, A_AT_FIRST));
	assert_false(hear(census, 10130, B_AT_FIRST));
	set_reach(census, REACH_SILENT);
	assert_false(hear(census, 10140, A_AT_FIRST));
	assert_false(hear(census, 10150,
			  A("master,fail?", 1, " 0-99") B("myself,master", 2, " 100-199")));
	assert_string_equal(topology_owner(census->topology, 0)->host, "192.0.2.7");
}

static void a_node_that_announces_a_new_address_moves(void **state)
{
	struct census *census = *state;

	set_reach(census, REACH_ANSWERING);
	assert_true(hear(census, 10100, MOVED_A("myself,master")));
	assert_string_equal(topology_owner(census->topology, 0)->host, "192.0.2.7");
}

static void a_topology_saved_without_hosts_is_read(void **state)
{
	json_t *json = json_loads(
		"{\"nodes\":[{\"id\":\"a\",\"address\":\"[2001:db8::1]:7001\",\"hostname\":\"\","
		"\"endpoint_type\":\"ip\",\"primary\":true,\"failed\":false,\"epoch\":1,"
		"\"slots\":[[0,16383]]}]}",
		0, nullptr);
	g_autoptr(Topology) saved = topology_from_json(json, nullptr);

	assert_string_equal(saved->nodes[0].host, "2001:db8::1");
	assert_int_equal(saved->nodes[0].port, 7001);
	json_decref(json);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(stale_views_do_not_undo_a_failover),
		TEST(a_move_without_a_new_epoch_does_not_flap),
		TEST(a_slot_keeps_its_owner_until_it_is_claimed),
		TEST(a_node_leaves_once_no_other_lists_it),
		TEST(strangers_count_only_when_the_cluster_is_silent),
		TEST(a_saved_topology_is_taken_up_unchanged),
		TEST(a_topology_saved_without_hosts_is_read),
		TEST(a_stale_address_does_not_undo_a_move),
		TEST(a_node_that_announces_a_new_address_moves),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
