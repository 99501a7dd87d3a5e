/* The rules that keep connections while a ring changes: the controller's half of those in
 * docs/architecture.md. A transition is the live ring, and for each arc the old owner, where the
 * flows live that no table entry remembers.
 *
 * Nothing here reads a clock or the kernel. Each change makes a new transition from the old one, so
 * a change that fails leaves the old one whole. Times are in ticks. */
#pragma once

#include "compile/packed_ring.h"
#include "table.h"

/* The values of `since` that are no tick. */
enum { NOT_MOVING = 0, CLOCK_UNSTARTED = 1, FIRST_TICK = 2 };

/* Runs up to the start of the next one. */
struct arc_state {
	uint32_t start;
	uint32_t since; /* when the ring began to name another than the old owner */
	/* 0 where nothing moves or holds entries can stand for any number of the live ring's arcs,
	 * each with its own owner. So a small change of a large ring makes a short list. */
	uint32_t old_owner : 30;
	uint32_t holds : 1; /* it may have entries in the table of tracked flows */
	uint32_t seen : 1;  /* the GC pass under way has found one */
};

struct arc_states {
	uint32_t count;
	struct arc_state at[];
};

struct ring_transition {
	struct packed_ring *packed; /* where new flows go */
	uint32_t timeout;	    /* 0: flows are not tracked */

	struct arc_states *arc_states; /* nullptr if no arc moves or holds entries */
	struct packed_ring *motion;    /* the same for packets; see MOTION_CONSULT */
	double moving;		       /* the share of the ring */
	uint32_t earliest, latest;     /* of the running clocks; 0 if there is none */
	bool has_unstarted;
	bool in_gc;	  /* it has been live since the GC pass under way began */
	bool can_release; /* a whole GC pass has found arcs that hold no entries */

	/* For gue's second hop. An owner of 0 is none. */
	struct packed_ring *staged; /* the target of a migration */
	struct ring *previous;	    /* each position's owner before its last change */
	struct packed_ring *other;  /* what packets name: `staged`, or else `previous` */
};

/* What the rules go by, besides the rings. */
struct conditions {
	const GArray *backends; /* see compile/backend_list.h */
	uint32_t now;
	uint32_t last_untracked; /* when a flow last found no room in the table */
};

/* What a transition is to lead to. */
struct transition_step {
	struct packed_ring *packed, *staged;
	uint32_t timeout;
	bool names_other;
};

/* `old` may be nullptr. Returns a new reference, to `old` itself if nothing has changed. */
struct ring_transition *transition_advance(struct ring_transition *old,
					   const struct transition_step *step,
					   const struct conditions *conditions, GError **error);
/* From the rings that an earlier controller published; the last two may be nullptr. The clocks
 * start again. */
struct ring_transition *transition_resume(struct packed_ring *packed, uint32_t timeout,
					  const struct ring *motion, const struct ring *other,
					  GError **error);
struct ring_transition *transition_ref(struct ring_transition *transition);
void transition_unref(struct ring_transition *transition);

/* The tick after which a clock that started at `since` has run out. */
uint32_t transition_deadline(const struct ring_transition *transition, uint32_t since,
			     uint32_t last_untracked);
/* Whether transition_advance() has something to settle or release. */
bool transition_is_due(const struct ring_transition *transition,
		       const struct conditions *conditions);
/* The latest clock of the arcs that are moving away from that backend, or 0. */
uint32_t transition_leaving(const struct ring_transition *transition, uint32_t backend);

/* The rest notes on a live transition what its publisher has seen, for the next advance. */

/* Every packet has seen the transition since `now`. */
void transition_start_clocks(struct ring_transition *transition, uint32_t now);
void transition_begin_gc(struct ring_transition *transition);
/* Whether an entry that sends that position to that backend is still needed. */
bool transition_keeps_entry(struct ring_transition *transition, uint32_t position,
			    uint32_t backend);
void transition_end_gc(struct ring_transition *transition);
