/* A transition is a ring with its past: where the flows that nobody has remembered still live. It
 * carries out the controller's half of the rules in docs/changes.md. A change makes a new
 * transition from the old one, so a change that fails leaves the old one whole. */
#pragma once

#include "backends/backends.h"
#include "compile/packed_ring.h"
#include "table.h"

enum { NOT_MOVING = 0, CLOCK_UNSTARTED = 1, FIRST_TICK = 2 };

/* Runs up to the start of the next one. */
struct arc_state {
	uint32_t start;
	uint32_t since; /* the tick at which it began to move */
	uint32_t old_owner;
	bool holds; /* may have entries in the table */
	bool seen;  /* the gc has found one */
};

struct arc_states {
	uint32_t count;
	struct arc_state at[];
};

struct ring_transition {
	struct packed_ring *packed;
	uint32_t timeout; /* in ticks; 0: flows are not tracked */

	struct arc_states *arc_states; /* NULL if nothing moves or holds entries */
	struct packed_ring *motion;
	double moving;		   /* the share of the ring */
	uint32_t earliest, latest; /* of the running clocks; 0 if there is none */
	bool has_unstarted;
	bool in_gc;	  /* it has been live since the gc under way began */
	bool can_release; /* a whole gc has found arcs that hold nothing */

	/* For gue. An owner of 0 is none. */
	struct packed_ring *staged; /* the target of a migration */
	struct ring *previous;	    /* each position's last other owner */
	struct packed_ring *other;
};

struct transition_step {
	struct store *store;
	const struct backends *backends;
	struct packed_ring *packed, *staged;
	uint32_t timeout;
	bool names_other;
	uint32_t now;
	uint32_t quiet_since; /* the last tick at which a flow could not be remembered */
};

/* `old` may be NULL. Returns a new reference, to `old` itself if nothing has changed. */
struct ring_transition *transition_advance(struct ring_transition *old,
					   const struct transition_step *step, GError **error);
/* From a rule of the live root. Its clocks start again. */
struct ring_transition *transition_adopt(struct store *store, const struct dataplane *dataplane,
					 struct packed_ring *packed, const struct rule *rule,
					 GError **error);
struct ring_transition *transition_ref(struct ring_transition *transition);
void transition_unref(struct ring_transition *transition);

/* Once every packet sees the transition. */
void transition_start_clocks(struct ring_transition *transition, uint32_t now);
/* The tick after which a clock that started at `since` has run out. */
uint32_t transition_deadline(const struct ring_transition *transition, uint32_t since,
			     uint32_t quiet_since);
/* Whether track_advance() has something to settle or release. */
bool transition_is_due(const struct ring_transition *transition, const struct backends *backends,
		       uint32_t now, uint32_t quiet_since);
/* The latest clock of the arcs that are moving away from that backend, or 0. */
uint32_t transition_leaving(const struct ring_transition *transition, uint32_t backend);

void transition_begin_gc(struct ring_transition *transition);
/* Whether an entry that sends that position to that backend is still needed. */
bool transition_keeps_entry(struct ring_transition *transition, uint32_t position,
			    uint32_t backend);
void transition_end_gc(struct ring_transition *transition);
