#include "backends/connection_counts.h"

#include "connections.h"
#include "dataplane/counters.h"
#include "nat_entry.h"

static int32_t *count_of(const struct backend_state *backend)
{
	return &backend->owner->interfaces->dataplane->shared->connections[backend->id];
}

static bool has_counts(const struct backends *backends)
{
	return table_live(backends->interfaces->dataplane, TABLE_NAT)->array_count == 1;
}

void connection_counts_begin(struct backends *backends)
{
	EACH_BACKEND(backend, backends) {
		struct recount *recount = &backend->recount;
		int32_t count = has_counts(backends)
					? __atomic_load_n(count_of(backend), __ATOMIC_SEQ_CST)
					: 0;

		*recount = (struct recount){ .active = has_counts(backends) &&
						       (count || recount->found),
					     .drift = recount->drift,
					     .before = count };
		if (recount->active)
			recount->opened =
				count_opened(backends->interfaces->dataplane, backend->id);
	}
}

/* A handshake that has stalled, or a UDP exchange that has had its answer, is no load. */
static bool is_load(const struct entry *entry)
{
	enum nat_hold hold = hold_of(entry, entry->state, tick_now());

	return hold > HOLD_STALLED;
}

void connection_counts_visit(struct backends *backends, const struct table_walk *walk,
			     const struct listener_state *listener)
{
	struct backend_state *backend = backends->by_id[walk->entry.state.backend];
	union entry_state state = walk->entry.state;
	bool counted = state.flags & ENTRY_COUNTED;
	bool counts = listener && listener_goes_by_load(listener) && is_load(&walk->entry);

	state.flags ^= ENTRY_COUNTED;
	if (counted != counts && table_set_state(walk, state)) {
		counted = counts;
		if (backend)
			backend->recount.before += counts;
	}
	if (backend)
		backend->recount.found += counted;
}

/* A count drifts when a resize leaves expired entries behind, or a controller dies between a swap
 * and its count. Flows come and go during a pass, so this is only the part of the drift that they
 * cannot explain. */
static int64_t certain_drift(const struct backend_state *backend)
{
	const struct recount *recount = &backend->recount;
	int64_t after = __atomic_load_n(count_of(backend), __ATOMIC_SEQ_CST);
	int64_t opened =
		(int64_t)(count_opened(backend->owner->interfaces->dataplane, backend->id) -
			  recount->opened);

	if (after - opened > recount->found)
		return after - opened - recount->found;
	return MIN(recount->before + opened - recount->found, 0);
}

/* A packet counts its flow just before the entry appears, so two passes have to agree. */
void connection_counts_end(struct backends *backends)
{
	EACH_BACKEND(backend, backends) {
		int64_t last = backend->recount.drift;
		int64_t drift = backend->recount.active && has_counts(backends)
					? certain_drift(backend)
					: 0;
		int64_t agreed = CLAMP(drift, MIN(last, 0), MAX(last, 0));

		if (agreed)
			__atomic_fetch_sub(count_of(backend), agreed, __ATOMIC_SEQ_CST);
		backend->recount.drift = drift - agreed;
	}
}
