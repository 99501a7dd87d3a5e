/* The rules that keep connections, against seeded histories of changes, crashes and full tables.
 * send_packet() and send_as_client() do what bpf/track.h and bpf/clients.h do with a packet; all
 * else is the controller's own code. */
#include "rings.h"

#include "activity.h"
#include "base/each.h"
#include "compile/transition.h"

enum { SEEDS = 150, STEPS = 400, BACKENDS = 6, CONNECTIONS = 200, TIMEOUT = 40 };

/* A client of `steer: client` counts as one connection, whose every packet opens a flow. */
enum kind { TCP_CONNECTION, UDP_FLOW, CLIENT, KINDS };

struct connection {
	uint32_t position;
	uint32_t backend; /* NO_BACKEND if it is not open */
	uint32_t sent_at;
	uint32_t entry, deadline; /* in the table of tracked flows, until then */
	enum kind kind;
	uint16_t stamp; /* in the array of activity */
};

struct world {
	GRand *random;
	GArray *backends;
	struct conditions conditions;
	struct ring_transition *live;
	struct connection connections[CONNECTIONS];
	uint32_t table_size;
	uint32_t kinds;	  /* that are in use; clients are promised nothing in a full table */
	uint32_t gc_next; /* the connection whose entry the GC pass visits next */
};

/* What the histories must have met, or they prove little. */
static struct {
	uint32_t kept[KINDS], overflows, settled;
} met;

static bool one_in(struct world *world, uint32_t count)
{
	return g_rand_int(world->random) % count == 0;
}

static bool is_dead(const struct world *world, uint32_t backend)
{
	return backend_list_at(world->backends, backend)->dead;
}

static uint32_t packed_owner(const struct packed_ring *packed, uint32_t position)
{
	return packed ? owner_at(packed->ring, position) : 0;
}

static bool has_entry(const struct world *world, const struct connection *connection)
{
	return connection->deadline > world->conditions.now;
}

static bool table_is_full(const struct world *world)
{
	uint32_t count = 0;

	for (int i = 0; i < CONNECTIONS; i++)
		count += has_entry(world, &world->connections[i]);
	return count >= world->table_size;
}

static bool is_on_ring(const struct world *world, uint32_t backend)
{
	return packed_ring_share(world->live->packed, backend) > 0;
}

static bool was_active(const struct world *world, const struct connection *connection)
{
	return stamp_is_within(connection->stamp, world->conditions.now, TIMEOUT);
}

static void note_activity(const struct world *world, struct connection *connection)
{
	connection->stamp = activity_stamp(world->conditions.now);
}

static uint32_t send_as_client(struct world *world, struct connection *client, uint32_t owner,
			       uint32_t motion)
{
	uint32_t old_owner = motion & ~MOTION_CONSULT;

	if (!motion || (!old_owner && !has_entry(world, client))) {
		note_activity(world, client);
		return owner;
	}
	if (!has_entry(world, client))
		client->entry = was_active(world, client) ? old_owner : owner;
	if (!is_on_ring(world, client->entry))
		client->entry = owner;
	client->deadline = world->conditions.now + TIMEOUT;
	return client->entry;
}

/* Returns the backend that gets the packet, or NO_BACKEND if it is dropped. */
static uint32_t send_packet(struct world *world, struct connection *connection, bool first)
{
	uint32_t now = world->conditions.now;
	uint32_t owner = packed_owner(world->live->packed, connection->position);
	uint32_t motion = packed_owner(world->live->motion, connection->position);
	uint32_t old_owner = motion & ~MOTION_CONSULT;
	bool udp = connection->kind == UDP_FLOW;

	connection->sent_at = now;
	if (connection->kind == CLIENT)
		return send_as_client(world, connection, owner, motion);
	if (!motion || (!old_owner && !has_entry(world, connection))) {
		note_activity(world, connection);
		return owner;
	}
	if (!has_entry(world, connection)) {
		if (table_is_full(world)) {
			world->conditions.last_untracked = now;
			met.overflows++;
			note_activity(world, connection);
			return first && is_dead(world, old_owner) ? NO_BACKEND : old_owner;
		}
		connection->entry =
			(udp ? !was_active(world, connection) : first) ? owner : old_owner;
		assert_true(!first || connection->entry == owner);
	}
	connection->deadline = now + TIMEOUT;
	return connection->entry;
}

static struct packed_ring *any_ring(struct world *world)
{
	struct ring *ring = ring_new(32, nullptr);
	bool like_last = world->live && one_in(world, 2);

	/* Starts come from a coarse grid, so that rings share some boundaries and not others. */
	for (uint32_t cell = 0; cell < 32; cell++)
		if (like_last && !one_in(world, 6))
			ring_append(ring, cell << 27,
				    packed_owner(world->live->packed, cell << 27));
		else if (like_last || !cell || one_in(world, 3))
			ring_append(ring, cell << 27, 1 + g_rand_int(world->random) % BACKENDS);
	return packed_ring_new(ring, nullptr);
}

/* With `fails`, the change is compiled and never published. */
static void change(struct world *world, struct packed_ring *packed, bool fails)
{
	struct transition_step step = { packed, .timeout = TIMEOUT };
	struct ring_transition *old = world->live;
	struct ring_transition *next = transition_advance(old, &step, &world->conditions, nullptr);

	assert_non_null(next);
	if (!fails) {
		met.settled += old && packed == old->packed && next->moving < old->moving;
		transition_start_clocks(next, world->conditions.now);
		world->live = next;
	}
	transition_unref(fails ? next : old);
}

static void restart(struct world *world)
{
	struct ring_transition *old = world->live;

	world->live = transition_resume(
		old->packed, TIMEOUT, old->motion ? old->motion->ring : nullptr, nullptr, nullptr);
	transition_start_clocks(world->live, world->conditions.now);
	transition_unref(old);
	world->gc_next = 0;
}

/* A pass goes on through packets and changes, as the controller's does. */
static void collect_some(struct world *world)
{
	if (!world->gc_next)
		transition_begin_gc(world->live);
	for (uint32_t end = world->gc_next + CONNECTIONS / 4; world->gc_next < end;) {
		struct connection *connection = &world->connections[world->gc_next++];

		if (has_entry(world, connection) &&
		    !transition_keeps_entry(world->live, connection->position, connection->entry)) {
			note_activity(world, connection);
			connection->deadline = 0;
		}
	}
	if (world->gc_next == CONNECTIONS) {
		transition_end_gc(world->live);
		world->gc_next = 0;
	}
}

/* Connections send at random, and at the latest when their timeout is about to pass. */
static void carry_traffic(struct world *world, bool opens)
{
	for (struct connection *connection = world->connections;
	     connection < world->connections + CONNECTIONS; connection++) {
		if (is_dead(world, connection->backend) || one_in(world, 150) ||
		    (connection->kind == CLIENT && !is_on_ring(world, connection->backend)))
			connection->backend = NO_BACKEND;
		if (!connection->backend && opens && one_in(world, 10)) {
			*connection = (struct connection){ g_rand_int(world->random),
							   .kind = g_rand_int(world->random) %
								   world->kinds };
			connection->backend = send_packet(world, connection, true);
		} else if (connection->backend &&
			   (world->conditions.now - connection->sent_at == TIMEOUT - 1 ||
			    one_in(world, 100))) {
			assert_int_equal(send_packet(world, connection, false),
					 connection->backend);
			met.kept[connection->kind] +=
				connection->backend !=
				packed_owner(world->live->packed, connection->position);
		}
	}
}

static void tick(struct world *world, bool opens)
{
	world->conditions.now++;
	carry_traffic(world, opens);
	collect_some(world);
	if (transition_is_due(world->live, &world->conditions))
		change(world, world->live->packed, false);
}

static void live_through(uint32_t seed)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(seed);
	g_autoptr(GArray) backends = backend_list_new(BACKENDS + 1);
	struct world world = { random,
			       backends,
			       { backends, 1000 },
			       .table_size = seed % 3 ? CONNECTIONS : 40,
			       .kinds = seed % 3 ? KINDS : CLIENT };

	for (int step = 0; step < STEPS; step++) {
		if (!step || one_in(&world, 10 + seed % 50)) {
			struct packed_ring *packed = any_ring(&world);

			change(&world, packed, step && one_in(&world, 4));
			packed_ring_unref(packed);
		}
		if (one_in(&world, 200))
			restart(&world);
		if (one_in(&world, 300))
			g_array_index(backends, struct backend_entry, 1 + step % BACKENDS).dead =
				true;
		tick(&world, true);
	}

	/* Once its connections have ended, a ring that is left alone costs no more lookups. */
	for (int i = 0; i < CONNECTIONS; i++)
		world.connections[i].backend = NO_BACKEND;
	for (int step = 0; step < 2 * TIMEOUT; step++)
		tick(&world, false);
	assert_null(world.live->motion);
	assert_null(world.live->arc_states);
	transition_unref(world.live);
}

static void no_history_breaks_a_connection(void **state)
{
	for (uint32_t seed = 0; seed < SEEDS; seed++)
		live_through(seed);
	for (enum kind kind = 0; kind < KINDS; kind++)
		assert_true(met.kept[kind] > 3000);
	assert_true(met.overflows > 1000 && met.settled > 100);
}

static void an_arc_settles_only_after_a_whole_quiet_timeout(void **state)
{
	g_autoptr(GArray) backends = backend_list_new(3);
	struct packed_ring *one = packed_ring_of_one(1, nullptr),
			   *two = packed_ring_of_one(2, nullptr);
	struct world world = { .conditions = { backends, 1000 } };

	change(&world, one, false);
	change(&world, two, false);
	assert_int_equal(transition_leaving(world.live, 1), 1000);
	world.conditions.last_untracked = 1010;
	world.conditions.now = 1010 + TIMEOUT;
	assert_false(transition_is_due(world.live, &world.conditions));
	world.conditions.now++;
	assert_true(transition_is_due(world.live, &world.conditions));
	change(&world, two, false);
	assert_int_equal(packed_owner(world.live->motion, 0), MOTION_CONSULT);
	transition_unref(world.live);
	packed_ring_unref(one);
	packed_ring_unref(two);
}

static void a_stamp_lasts_its_timeout_and_little_longer(void **state)
{
	static const uint32_t timeouts[] = { 2, TICKS(30), TICKS(900), TICKS(7 * 86400) };

	for (uint32_t sent = (1 << 17) - 9; sent < (1 << 17) + 9; sent++) {
		EACH_OF(timeout, timeouts, G_N_ELEMENTS(timeouts)) {
			assert_false(stamp_is_within(0, sent, *timeout));
			assert_true(stamp_is_within(activity_stamp(sent), sent - 1, *timeout));
			assert_true(
				stamp_is_within(activity_stamp(sent), sent + *timeout, *timeout));
			assert_int_equal(stamp_is_within(activity_stamp(sent), sent + *timeout + 9,
							 *timeout),
					 *timeout > 1 << 17);
		}
	}
}

int main()
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_history_breaks_a_connection),
		cmocka_unit_test(a_stamp_lasts_its_timeout_and_little_longer),
		cmocka_unit_test(an_arc_settles_only_after_a_whole_quiet_timeout),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
