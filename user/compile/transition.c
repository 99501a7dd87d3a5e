#include "compile/transition.h"

#define EACH_ARC_STATE(arc_state, transition)                                                      \
	for (struct arc_state *arc_state = (transition)->arc_states ? (transition)->arc_states->at \
								    : nullptr,                     \
			      *end_ = arc_state ? arc_state + (transition)->arc_states->count      \
						: nullptr;                                         \
	     arc_state != end_; arc_state++)

struct ring_transition *transition_ref(struct ring_transition *transition)
{
	return g_rc_box_acquire(transition);
}

static void clear_transition(void *pointer)
{
	struct ring_transition *transition = pointer;

	packed_ring_unref(transition->packed);
	packed_ring_unref(transition->motion);
	packed_ring_unref(transition->staged);
	packed_ring_unref(transition->other);
	g_free(transition->arc_states);
	g_free(transition->previous);
}

void transition_unref(struct ring_transition *transition)
{
	if (transition)
		g_rc_box_release_full(transition, clear_transition);
}

typedef struct ring_transition RingTransition;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RingTransition, transition_unref)

static inline uint64_t arc_state_end(const struct arc_states *list, uint32_t index)
{
	return index + 1 < list->count ? list->at[index + 1].start : RING_SIZE;
}

static struct arc_states *arc_states_new(size_t most, GError **error)
{
	struct arc_states *list = g_try_malloc(sizeof(*list) + most * sizeof(*list->at));

	if (!list)
		return fail_null(error, "out of memory: cannot follow a ring's moving arcs");
	list->count = 0;
	return list;
}

static struct arc_states *arc_states_shrink(struct arc_states *list)
{
	return list ? g_realloc(list, sizeof(*list) + list->count * sizeof(*list->at)) : nullptr;
}

/* The subtraction wraps, which makes an unstarted clock the latest of all. */
static inline uint32_t later_clock(uint32_t a, uint32_t b)
{
	return MAX(a - FIRST_TICK, b - FIRST_TICK) + FIRST_TICK;
}

/* Fills a list, from position 0 on. */
struct joiner {
	struct arc_states *list;
	uint32_t count, start, since;
	uint64_t kind; /* of the last arc; 0 before the first */
};

/* Neighbours that move away from one owner join, on the later of their clocks. Waiting longer is
 * safe, and otherwise each change would leave a sliver of its own at every boundary. Whether two
 * join is as good as random, so this uses masks and no branch. */
static inline void join(struct joiner *joiner, uint32_t start, uint32_t since, uint32_t old_owner,
			bool holds)
{
	uint64_t kind = (uint64_t)old_owner << 3 | (since != NOT_MOVING) << 2 | holds << 1 | 1;
	uint32_t joins = -(uint32_t)(kind == joiner->kind);

	joiner->kind = kind;
	joiner->count += joins + 1;
	joiner->start = (joiner->start & joins) | (start & ~joins);
	joiner->since = later_clock((joiner->since & joins) | (since & ~joins), since);
	joiner->list->at[joiner->count - 1] =
		(struct arc_state){ joiner->start, joiner->since, old_owner, holds };
	joiner->list->count = joiner->count;
}

uint32_t transition_deadline(const struct ring_transition *transition, uint32_t since,
			     uint32_t last_untracked)
{
	return MAX(since, last_untracked) + transition->timeout;
}

static bool is_overflowing(const struct conditions *conditions)
{
	return conditions->last_untracked + TICKS(2) >= conditions->now;
}

/* While the table is overflowing no clock runs out, so the arcs of a dead backend do not wait for
 * one. */
static bool settles(const struct ring_transition *transition, const struct conditions *conditions,
		    const struct arc_state *arc_state)
{
	if (arc_state->since < FIRST_TICK)
		return false;
	return conditions->now > transition_deadline(transition, arc_state->since,
						     conditions->last_untracked) ||
	       (is_overflowing(conditions) &&
		backend_list_at(conditions->backends, arc_state->old_owner)->dead);
}

static struct arc_states *arc_states_at_rest(GError **error)
{
	struct joiner joiner = { arc_states_new(1, error) };

	if (joiner.list)
		join(&joiner, 0, NOT_MOVING, NO_BACKEND, false);
	return joiner.list;
}

/* An arc settles once every older flow on it has an entry or has timed out. Flows without an entry
 * then belong to the live ring's owners, which become the old owners. */
static struct arc_states *settle(const struct ring_transition *transition,
				 const struct conditions *conditions, GError **error)
{
	const struct ring *ring = transition->packed->ring;
	const struct arc_states *old = transition->arc_states;
	struct joiner joiner = { arc_states_new((size_t)old->count + ring->count, error) };

	for (uint32_t i = 0, arc = 0; joiner.list && i < old->count; i++) {
		const struct arc_state *arc_state = &old->at[i];

		if (!settles(transition, conditions, arc_state)) {
			join(&joiner, arc_state->start, arc_state->since, arc_state->old_owner,
			     arc_state->holds && (arc_state->since || arc_state->seen ||
						  !transition->can_release));
			continue;
		}
		for (uint64_t start = arc_state->start; start < arc_state_end(old, i);
		     start = ring_arc_end(ring, arc)) {
			while (ring_arc_end(ring, arc) <= start)
				arc++;
			join(&joiner, start, NOT_MOVING, ring->arcs[arc].owner, true);
		}
	}
	return joiner.list;
}

/* For a range that was at rest, where the old owners are those of `o->a`. Leaves `o` at its end. */
static inline void follow_from_rest(struct joiner *joiner, struct overlay *o, uint64_t start,
				    uint64_t end)
{
	while (ring_arc_end(o->a, o->arc_a) <= start)
		o->arc_a++;
	while (start < end) {
		uint32_t old_owner = o->a->arcs[o->arc_a].owner;
		bool moves = (old_owner != NO_BACKEND) & (old_owner != o->b->arcs[o->arc_b].owner);
		uint32_t alike = ring_count_alike(o->a, o->arc_a, o->b, o->arc_b, end);

		if (alike && !moves) {
			old_owner = NO_BACKEND;
			o->arc_a += alike;
			o->arc_b += alike;
		}
		join(joiner, start, moves * CLOCK_UNSTARTED, old_owner, moves);

		uint64_t a_ends = ring_arc_end(o->a, o->arc_a),
			 b_ends = ring_arc_end(o->b, o->arc_b);

		start = MIN(MIN(a_ends, b_ends), end);
		o->arc_a += a_ends == start;
		o->arc_b += b_ends == start;
	}
}

/* An arc moves wherever the new ring names another than its old owner. */
static struct arc_states *follow_ring(const struct arc_states *old, const struct ring *from,
				      const struct ring *to, GError **error)
{
	struct joiner joiner = { arc_states_new((size_t)old->count + from->count + to->count,
						error) };
	struct overlay o = { from, to };
	uint32_t i = 0;

	for (uint64_t start = 0; joiner.list && start < RING_SIZE;) {
		struct arc_state arc_state = old->at[i];
		uint64_t arc_state_ends = arc_state_end(old, i),
			 arc_ends = ring_arc_end(to, o.arc_b);

		if (!(arc_state.old_owner | arc_state.holds)) {
			follow_from_rest(&joiner, &o, start, arc_state_ends);
			start = arc_state_ends;
			i++;
			continue;
		}

		uint32_t owner = to->arcs[o.arc_b].owner;
		uint32_t old_owner = arc_state.old_owner ? arc_state.old_owner : owner;
		bool moves = old_owner != owner;

		join(&joiner, start, -(uint32_t)moves & MAX(arc_state.since, CLOCK_UNSTARTED),
		     old_owner, arc_state.holds | moves);
		start = MIN(arc_state_ends, arc_ends);
		i += arc_state_ends == start;
		o.arc_b += arc_ends == start;
	}
	return arc_states_shrink(joiner.list);
}

/* Makes the motion ring, or drops the arcs if the transition is at rest. */
static bool summarize(struct ring_transition *transition, GError **error)
{
	const struct arc_states *list = transition->arc_states;
	g_autofree struct ring *motion = list ? ring_new(list->count, error) : nullptr;
	uint32_t earliest = UINT32_MAX, latest = 0;
	uint64_t moving = 0;
	bool has_unstarted = false;

	if (!motion)
		return false;
	for (uint32_t i = 0; i < list->count; i++) {
		const struct arc_state *arc_state = &list->at[i];
		bool moves = arc_state->since != NOT_MOVING;

		ring_append(motion, arc_state->start,
			    (uint32_t)arc_state->holds * MOTION_CONSULT |
				    (uint32_t)(moves * arc_state->old_owner));
		moving += moves * (arc_state_end(list, i) - arc_state->start);
		has_unstarted |= arc_state->since == CLOCK_UNSTARTED;
		earliest = MIN(earliest, arc_state->since - FIRST_TICK);
		latest = MAX(latest, arc_state->since);
	}
	transition->moving = (double)moving / RING_SIZE;
	transition->has_unstarted = has_unstarted;
	if (latest >= FIRST_TICK) {
		transition->earliest = earliest + FIRST_TICK;
		transition->latest = latest;
	}
	if (motion->count == 1 && !motion->arcs[0].owner) {
		g_clear_pointer(&transition->arc_states, g_free);
		return true;
	}
	transition->motion = packed_ring_new(g_steal_pointer(&motion), error);
	return transition->motion;
}

static bool move_arc_states(struct ring_transition *transition, const struct ring_transition *old,
			    const struct conditions *conditions, GError **error)
{
	g_autofree struct arc_states *made = nullptr;
	const struct arc_states *past = old->arc_states;

	if (!past)
		past = made = arc_states_at_rest(error);
	else if (transition_is_due(old, conditions))
		past = made = settle(old, conditions, error);
	transition->arc_states =
		past ? follow_ring(past, old->packed->ring, transition->packed->ring, error)
		     : nullptr;
	return summarize(transition, error);
}

/* Where the two differ, a's owner; elsewhere none. */
static struct ring *difference(const struct ring *a, const struct ring *b, GError **error)
{
	struct ring *ring = ring_new((size_t)a->count + b->count, error);

	for (struct overlay o = { a, b }; ring && overlay_next_coarse(&o);)
		ring_append(ring, o.start, o.owner_a == o.owner_b ? NO_BACKEND : o.owner_a);
	return ring;
}

static bool is_gone(const GArray *backends, uint32_t id)
{
	const struct backend_entry *backend = backend_list_at(backends, id);

	return !backend->configured && backend->down;
}

/* The owner in `over`, or where it has none that in `under`, leaving out backends that are gone. */
static struct ring *layered(const struct ring *over, const struct ring *under,
			    const GArray *backends, GError **error)
{
	struct ring *ring = ring_new((size_t)over->count + under->count, error);

	for (struct overlay o = { over, under }; ring && overlay_next(&o);) {
		uint32_t owner = o.owner_a && !is_gone(backends, o.owner_a) ? o.owner_a : o.owner_b;

		ring_append(ring, o.start, is_gone(backends, owner) ? NO_BACKEND : owner);
	}
	return ring;
}

static bool names_nobody(const struct ring *ring)
{
	return ring->count == 1 && !ring->arcs[0].owner;
}

/* Each change cuts the ring of previous owners finer, so past a limit only the last change is kept.
 */
static bool name_others(struct ring_transition *transition, const struct ring_transition *old,
			const struct transition_step *step, const GArray *backends, GError **error)
{
	enum { GROWTH = 8, SLACK = 16384 };
	const struct ring *ring = transition->packed->ring;
	g_autofree struct ring *replaced = difference(old ? old->packed->ring : ring, ring, error);
	g_autofree struct ring *staged =
		replaced ? difference(step->staged ? step->staged->ring : ring, ring, error)
			 : nullptr;
	bool inherits = old && old->previous &&
			old->previous->count <= (uint64_t)GROWTH * ring->count + SLACK;

	transition->previous =
		staged ? layered(replaced, inherits ? old->previous : replaced, backends, error)
		       : nullptr;

	g_autofree struct ring *other =
		transition->previous ? layered(staged, transition->previous, backends, error)
				     : nullptr;

	if (!other || names_nobody(other))
		return other;
	transition->other = packed_ring_new(g_steal_pointer(&other), error);
	return transition->other;
}

static bool names_any(const struct packed_ring *packed, const GArray *backends,
		      bool (*test)(const GArray *backends, uint32_t id))
{
	size_t count;
	const uint32_t *owners = packed_ring_owners(packed, &count);

	for (size_t i = 0; i < count; i++)
		if (test(backends, owners[i] & ~MOTION_CONSULT))
			return true;
	return false;
}

static bool is_dead(const GArray *backends, uint32_t id)
{
	return backend_list_at(backends, id)->dead;
}

bool transition_is_due(const struct ring_transition *transition,
		       const struct conditions *conditions)
{
	if (transition->can_release)
		return true;
	return transition->earliest &&
	       (conditions->now > transition_deadline(transition, transition->earliest,
						      conditions->last_untracked) ||
		(is_overflowing(conditions) &&
		 names_any(transition->motion, conditions->backends, is_dead)));
}

struct ring_transition *transition_advance(struct ring_transition *old,
					   const struct transition_step *step,
					   const struct conditions *conditions, GError **error)
{
	if (old && old->packed == step->packed && old->staged == step->staged &&
	    old->timeout == step->timeout && !!old->previous == step->names_other &&
	    !transition_is_due(old, conditions) &&
	    !names_any(old->other, conditions->backends, is_gone))
		return transition_ref(old);

	g_autoptr(RingTransition) transition = g_rc_box_new0(struct ring_transition);

	transition->packed = packed_ring_ref(step->packed);
	transition->staged = packed_ring_ref(step->staged);
	transition->timeout = step->timeout;
	if (old && step->timeout && !move_arc_states(transition, old, conditions, error))
		return nullptr;
	if (step->names_other && !name_others(transition, old, step, conditions->backends, error))
		return nullptr;
	return g_steal_pointer(&transition);
}

static bool resume_motion(struct ring_transition *transition, const struct ring *motion,
			  GError **error)
{
	struct joiner joiner = { arc_states_new(
		(size_t)motion->count + transition->packed->ring->count, error) };

	for (struct overlay o = { motion, transition->packed->ring };
	     joiner.list && overlay_next(&o);) {
		uint32_t old = o.owner_a & ~MOTION_CONSULT;

		join(&joiner, o.start, old ? CLOCK_UNSTARTED : NOT_MOVING, old ? old : o.owner_b,
		     o.owner_a);
	}
	transition->arc_states = arc_states_shrink(joiner.list);
	return summarize(transition, error);
}

struct ring_transition *transition_resume(struct packed_ring *packed, uint32_t timeout,
					  const struct ring *motion, const struct ring *other,
					  GError **error)
{
	g_autoptr(RingTransition) transition = g_rc_box_new0(struct ring_transition);

	transition->packed = packed_ring_ref(packed);
	transition->timeout = timeout;
	if (motion && !resume_motion(transition, motion, error))
		return nullptr;
	if (other) {
		size_t size = sizeof(*other) + other->count * sizeof(*other->arcs);

		transition->previous = g_memdup2(other, size);
		transition->other = packed_ring_new(g_memdup2(other, size), error);
		if (!transition->other)
			return nullptr;
	}
	return g_steal_pointer(&transition);
}

void transition_start_clocks(struct ring_transition *transition, uint32_t now)
{
	if (!transition->has_unstarted)
		return;
	EACH_ARC_STATE(arc_state, transition)
		arc_state->since += (arc_state->since == CLOCK_UNSTARTED) * (now - CLOCK_UNSTARTED);
	transition->has_unstarted = false;
	transition->earliest = transition->earliest ? transition->earliest : now;
	transition->latest = now;
}

uint32_t transition_leaving(const struct ring_transition *transition, uint32_t backend)
{
	uint32_t latest = 0;

	EACH_ARC_STATE(arc_state, transition)
		if (arc_state->old_owner == backend)
			latest = MAX(latest, arc_state->since);
	return latest;
}

void transition_begin_gc(struct ring_transition *transition)
{
	EACH_ARC_STATE(arc_state, transition)
		arc_state->seen = false;
	transition->in_gc = true;
	transition->can_release = false;
}

bool transition_keeps_entry(struct ring_transition *transition, uint32_t position, uint32_t backend)
{
	uint32_t first = 0;

	if (!transition->arc_states)
		return false;
	for (uint32_t count = transition->arc_states->count; count > 1; count -= count / 2)
		first += transition->arc_states->at[first + count / 2].start <= position ? count / 2
											 : 0;

	struct arc_state *arc_state = &transition->arc_states->at[first];
	bool needed = arc_state->holds && (arc_state->since || backend != arc_state->old_owner);

	arc_state->seen |= needed;
	return needed;
}

void transition_end_gc(struct ring_transition *transition)
{
	if (transition->in_gc)
		EACH_ARC_STATE(arc_state, transition)
			transition->can_release |=
				arc_state->holds && !arc_state->since && !arc_state->seen;
	transition->in_gc = false;
}
