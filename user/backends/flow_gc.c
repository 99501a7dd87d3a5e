#include "backends/flow_gc.h"

#include <arpa/inet.h>
#include <inttypes.h>

#include "backends/connection_counts.h"
#include "backends/resets.h"
#include "backends/tracked_gc.h"
#include "base/problems.h"

enum { SLICE_BUCKETS = 512, REST_MICROSECONDS = 1000000, SHORT_REST_MICROSECONDS = 100000 };

struct flow_gc {
	struct dataplane *dataplane;
	struct backends *backends;
	struct event *timer;
	struct nat_gc *nat;
	struct flow_counts counts;
	bool running, again, awaited;

	/* Of the pass under way. */
	struct tracked_gc tracked;
	struct flow_table table;
	enum table_kind kind;
	uint32_t bucket;
	int64_t spent; /* microseconds of work */
	uint64_t counted[TABLE_KINDS];
};

static void wake_after(struct flow_gc *gc, int64_t microseconds)
{
	evtimer_add(gc->timer,
		    (&(struct timeval){ microseconds / 1000000, microseconds % 1000000 }));
}

static void begin(struct flow_gc *gc)
{
	struct backends *backends = gc->backends;
	g_autoptr(GPtrArray) transitions = snapshot_transitions(backends->live);

	backends->gc_pass++;
	backends_keep(backends, backends->live);
	if (backends->staged)
		backends_keep(backends, backends->staged);
	for (guint i = 0; i < transitions->len; i++)
		transition_begin_gc(transitions->pdata[i]);
	EACH_BACKEND(backend, backends)
		backend->flows_counted = 0;
	*gc = (struct flow_gc){ gc->dataplane,
				backends,
				gc->timer,
				gc->nat,
				gc->counts,
				.running = true,
				.tracked = { gc->dataplane, backends } };
	nat_gc_begin(gc->nat);
	connection_counts_begin(backends);
}

static const struct listener_state *listener_of(const struct backends *backends,
						const struct entry *entry)
{
	return snapshot_find(backends->live, &entry->flow.destination, entry->flow.protocol,
			     ntohs(entry->flow.destination_port));
}

static void visit(struct flow_gc *gc, const struct table_walk *walk)
{
	struct backends *backends = gc->backends;
	const struct entry *entry = &walk->entry;
	struct backend_state *backend = backends->by_id[entry->state.backend];
	const struct listener_state *listener = listener_of(backends, entry);
	bool lives = gc->kind == TABLE_NAT ? nat_gc_visit(gc->nat, walk, listener)
					   : tracked_gc_keeps(&gc->tracked, walk, listener);

	if (lives && listener)
		resets_visit(backends, gc->nat, gc->kind, walk, listener);
	if (gc->kind == TABLE_NAT)
		connection_counts_visit(backends, walk, listener);
	if (!lives)
		return;
	gc->counted[gc->kind]++;
	if (backend) {
		backend->named_in = backends->gc_pass;
		backend->flows_counted += listener && entry_is_open(entry, gc->kind, walk->now);
	}
}

static void end(struct flow_gc *gc)
{
	struct backends *backends = gc->backends;
	g_autoptr(GPtrArray) transitions = snapshot_transitions(backends->live);
	uint32_t now = tick_now();

	for (guint i = 0; i < transitions->len; i++)
		transition_end_gc(transitions->pdata[i]);
	EACH_BACKEND(backend, backends) {
		/* QUIC connections that go by server ID have no entries, and count as one flow. */
		bool named = gc->dataplane->shared->named_until[backend->id] > now;

		backend->flows = MAX(backend->flows_counted, named);
		if (named)
			backend->named_in = backends->gc_pass;
	}
	nat_gc_end(gc->nat);
	connection_counts_end(backends);
	if (backends_reap(backends))
		backends->changed(backends->user);
	memcpy(gc->counts.entries, gc->counted, sizeof(gc->counted));
	gc->counts.tracked_in_use = gc->tracked.in_use;
	gc->counts.passes++;
	gc->running = false;

	/* A pass over a large table takes at most a twentieth of a CPU, or a fifth if somebody
	 * waits, or resets may need repeating. */
	int64_t rest = (gc->awaited || nat_gc_is_resetting(gc->nat) ? 4 : 20) * gc->spent;

	rest = MAX(rest, gc->awaited ? SHORT_REST_MICROSECONDS : REST_MICROSECONDS);
	wake_after(gc, gc->again ? 0 : rest);
}

static void slice(evutil_socket_t fd, short what, void *argument)
{
	struct flow_gc *gc = argument;
	int64_t began = g_get_monotonic_time();

	/* A resize numbers the table's buckets differently, so the pass starts over. */
	if (!gc->running ||
	    (gc->bucket && memcmp(&gc->table.place, table_live(gc->dataplane, gc->kind),
				  sizeof(gc->table.place)) != 0))
		begin(gc);
	if (!table_open(gc->dataplane, gc->kind, &gc->table, nullptr)) {
		wake_after(gc, REST_MICROSECONDS);
		return;
	}
	for (struct table_walk walk = { &gc->table, gc->bucket, gc->bucket + SLICE_BUCKETS,
					gc->kind == TABLE_NAT ? nat_gc_since(gc->nat)
							      : tick_now() };
	     table_next(&walk);)
		visit(gc, &walk);
	tracked_gc_pause(&gc->tracked);
	gc->bucket += SLICE_BUCKETS;
	if (gc->bucket >= table_buckets(&gc->table)) {
		gc->bucket = 0;
		gc->kind++;
	}
	gc->spent += g_get_monotonic_time() - began;
	if (gc->kind == TABLE_KINDS)
		end(gc);
	else
		wake_after(gc, 0);
}

struct flow_gc *flow_gc_new(struct event_base *base, struct dataplane *dataplane,
			    struct backends *backends)
{
	struct flow_gc *gc = g_new(struct flow_gc, 1);

	*gc = (struct flow_gc){ dataplane, backends, evtimer_new(base, slice, gc),
				nat_gc_new(base, dataplane, backends) };
	return gc;
}

void flow_gc_free(struct flow_gc *gc)
{
	if (!gc)
		return;
	event_free(gc->timer);
	nat_gc_free(gc->nat);
	g_free(gc);
}

void flow_gc_now(struct flow_gc *gc)
{
	gc->again = true;
	wake_after(gc, 0);
}

void flow_gc_soon(struct flow_gc *gc)
{
	if (!gc->awaited && !gc->running)
		wake_after(gc, MAX(SHORT_REST_MICROSECONDS, 4 * gc->spent));
	gc->awaited = true;
}

const struct nat_gc *flow_gc_nat(const struct flow_gc *gc)
{
	return gc->nat;
}

struct flow_counts flow_gc_counts(const struct flow_gc *gc)
{
	return gc->counts;
}

void flow_gc_problems(const struct flow_gc *gc, GPtrArray *problems)
{
	enum { NEARLY_FULL_PERCENT = 80 };
	uint32_t limit = table_live(gc->dataplane, TABLE_TRACKED)->limit;

	if (limit && 100 * gc->counts.tracked_in_use >= (uint64_t)NEARLY_FULL_PERCENT * limit)
		problem_add(problems, "tracked_flows", "raise `tracked_flows`",
			    "the table of tracked flows is nearly used up (%" PRIu64 " of %u)",
			    gc->counts.tracked_in_use, limit);
}

bool count_flows(struct dataplane *dataplane, struct backends *backends, struct flow_counts *counts,
		 GError **error)
{
	struct flow_table table;

	for (enum table_kind kind = 0; kind < TABLE_KINDS; kind++) {
		if (!table_open(dataplane, kind, &table, error))
			return false;
		for (struct table_walk walk = { &table, 0, UINT32_MAX, tick_now() };
		     table_next(&walk);) {
			struct backend_state *backend = backends->by_id[walk.entry.state.backend];

			counts->entries[kind]++;
			if (backend)
				backend->flows += listener_of(backends, &walk.entry) &&
						  entry_is_open(&walk.entry, kind, walk.now);
		}
	}
	return true;
}
