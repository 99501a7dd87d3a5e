#include "dataplane/resizer.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/log.h"
#include "dataplane/programs.h"

/* A table grows fourfold when it is a quarter full, which leaves room for the flows that come while
 * the new array is being made. */
enum { FIRST_FLOWS = 1 << 15, GROWTH = 4 };

enum {
	SLICE_BUCKETS = 64,
	IDLE_MICROSECONDS = 250000,
	BUSY_MICROSECONDS = 2000, /* the least time between two looks at a table that is filling */
	RETRY_TICKS = TICKS(10),
};

/* A pass over a table's oldest array. */
struct pass {
	uint32_t map; /* the ID of that array's */
	uint32_t bucket;
	uint64_t left;	     /* entries that found no room */
	bool emptied;	     /* the array can go */
	uint32_t resumes_at; /* the tick at which a pass that left some is repeated */
};

struct resizer {
	struct dataplane *dataplane;
	void (*due)(void *user);
	void *user;
	struct ring_buffer *new_flows;
	struct event *wakeup, *timer;
	int mover; /* the program, loaded when it is first needed */
	struct pass passes[TABLE_KINDS];
	char *error;
	uint32_t retries_at; /* the tick until which the error stands */
};

static const char *const table_names[] = { [TABLE_TRACKED] = "tracked", [TABLE_NAT] = "NAT" };

const char *resizer_error(const struct resizer *resizer)
{
	return tick_now() < resizer->retries_at ? resizer->error : nullptr;
}

static void note_error(struct resizer *resizer, enum table_kind kind, const GError *error)
{
	g_free(resizer->error);
	resizer->error = g_strdup_printf("the table of %s flows cannot be resized: %s",
					 table_names[kind], error->message);
	resizer->retries_at = tick_now() + RETRY_TICKS;
	log_error("%s", resizer->error);
}

static uint32_t wanted_flows(const struct flow_table *table, uint32_t limit)
{
	uint64_t flows = MAX(table->place.arrays[0].flows, FIRST_FLOWS);
	uint64_t least = flows < limit ? GROWTH * table_estimate(table) : 0;

	while (flows < least)
		flows *= GROWTH;
	return MIN(flows, limit);
}

/* The pass over the live table's oldest array, or nullptr if it has only one. */
static struct pass *current_pass(struct resizer *resizer, enum table_kind kind)
{
	const struct table_place *place = table_live(resizer->dataplane, kind);
	struct pass *pass = &resizer->passes[kind];

	if (place->array_count < 2)
		return nullptr;

	uint32_t map = inner_map_id(resizer->dataplane->maps[MAP_TABLES],
				    place->arrays[place->array_count - 1].slot);

	if (pass->map != map)
		*pass = (struct pass){ map };
	return pass;
}

/* The last array that a table can have must hold all of its flows. Otherwise the older ones might
 * never empty, and the table could not be resized again. */
static bool needs_array(const struct resizer *resizer, const struct flow_table *table,
			uint32_t arrays, uint32_t flows)
{
	return flows != table->place.arrays[0].flows && !resizer_error(resizer) &&
	       (arrays + 1 < TABLE_ARRAYS ||
		(arrays + 1 == TABLE_ARRAYS && flows >= table_estimate(table)));
}

bool resizer_place(struct resizer *resizer, enum table_kind kind, uint32_t limit,
		   struct table_place *place, GError **error)
{
	const struct pass *pass = current_pass(resizer, kind);
	g_autoptr(GError) problem = nullptr;
	struct flow_table live;

	*place = (struct table_place){ 0 };
	if (!limit)
		return true;
	if (!table_open(resizer->dataplane, kind, &live, error))
		return false;

	uint32_t flows = wanted_flows(&live, limit);

	*place = live.place;
	place->limit = limit;
	if (!place->array_count)
		return table_add_array(resizer->dataplane, kind, flows, place, error);
	if (pass && pass->emptied)
		place->arrays[--place->array_count] = (struct table_array){ 0 };
	if (!needs_array(resizer, &live, place->array_count, flows))
		return true;

	/* The table that there is will do, so want of memory must not hold up a failover. */
	if (table_add_array(resizer->dataplane, kind, flows, place, &problem))
		log_info("resizing the table of %s flows for %u", table_names[kind], flows);
	else
		note_error(resizer, kind, problem);
	return true;
}

static bool move_bucket(struct resizer *resizer, struct move_request *request, GError **error)
{
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = request, .data_size_in = sizeof(*request),
		    .data_out = request, .data_size_out = sizeof(*request));

	if (resizer->mover < 0)
		resizer->mover = load_program(resizer->dataplane, "ringlb_move", error);
	return resizer->mover >= 0 &&
	       ((!bpf_prog_test_run_opts(resizer->mover, &run) && run.retval == XDP_PASS) ||
		fail(error, "cannot run the BPF program that moves flows: %m"));
}

/* Returns whether there is more to move at once. */
static bool move_slice(struct resizer *resizer, enum table_kind kind, struct pass *pass)
{
	const struct table_place *place = table_live(resizer->dataplane, kind);
	uint32_t oldest = place->array_count - 1, buckets = place->arrays[oldest].buckets;
	g_autoptr(GError) error = nullptr;

	if (pass->emptied || tick_now() < pass->resumes_at || resizer_error(resizer))
		return false;
	for (int i = 0; i < SLICE_BUCKETS && pass->bucket < buckets; i++, pass->bucket++) {
		struct move_request request = { kind, oldest, pass->bucket };

		if (!move_bucket(resizer, &request, &error)) {
			note_error(resizer, kind, error);
			return false;
		}
		pass->left += request.left;
	}
	if (pass->bucket < buckets)
		return true;

	/* Flows that do not fit a smaller table stay where they are, until they end or others do.
	 */
	*pass = (struct pass){ pass->map, .emptied = !pass->left,
			       .resumes_at = tick_now() + TICKS(1) };
	return false;
}

static bool is_due(struct resizer *resizer, enum table_kind kind, const struct pass *pass)
{
	struct flow_table live;

	return (pass && pass->emptied) ||
	       (table_open(resizer->dataplane, kind, &live, nullptr) && live.place.array_count &&
		needs_array(resizer, &live, live.place.array_count,
			    wanted_flows(&live, live.place.limit)));
}

static int discard(void *user, void *data, size_t size)
{
	return 0;
}

static void take_turn(evutil_socket_t fd, short what, void *argument)
{
	struct resizer *resizer = argument;
	bool filling = ring_buffer__consume(resizer->new_flows) > 0, moving = false;

	for (enum table_kind kind = 0; kind < TABLE_KINDS; kind++) {
		struct pass *pass = current_pass(resizer, kind);

		moving |= pass && move_slice(resizer, kind, pass);
		if (is_due(resizer, kind, pass))
			resizer->due(resizer->user);
	}

	/* Under a flood the timer sets the pace, instead of the wake-ups. */
	if (filling)
		event_del(resizer->wakeup);
	else
		event_add(resizer->wakeup, nullptr);
	evtimer_add(resizer->timer, (&(struct timeval){ 0, moving    ? 0
							   : filling ? BUSY_MICROSECONDS
								     : IDLE_MICROSECONDS }));
}

struct resizer *resizer_new(struct event_base *base, struct dataplane *dataplane,
			    void (*due)(void *user), void *user, GError **error)
{
	int map = dataplane->maps[MAP_NEW_FLOWS];
	struct ring_buffer *new_flows = ring_buffer__new(map, discard, nullptr, nullptr);

	if (!new_flows)
		return fail_null(error, "cannot listen for new flows: %m");

	struct resizer *resizer = g_new(struct resizer, 1);

	*resizer = (struct resizer){ dataplane,
				     due,
				     user,
				     new_flows,
				     event_new(base, map, EV_READ, take_turn, resizer),
				     evtimer_new(base, take_turn, resizer),
				     -1 };
	evtimer_add(resizer->timer, &(struct timeval){ 0 });
	return resizer;
}

void resizer_free(struct resizer *resizer)
{
	if (!resizer)
		return;
	event_free(resizer->wakeup);
	event_free(resizer->timer);
	ring_buffer__free(resizer->new_flows);
	close_descriptor(&resizer->mover);
	g_free(resizer->error);
	g_free(resizer);
}
