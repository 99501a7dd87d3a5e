/* What a GC pass does with an entry of the table of tracked flows: deletes it, or notes what it
 * holds on to. */
#pragma once

#include "backends/backends.h"
#include "dataplane/flows.h"

struct tracked_gc {
	const struct dataplane *dataplane;
	struct backends *backends;
	uint64_t in_use;	/* entries so far that would not give way to a new flow */
	GHashTable *selections; /* by service_selection(): the transitions of `steer: client` */
};

/* Returns whether the entry lives on. `listener` is its flow's, or nullptr. */
bool tracked_gc_keeps(struct tracked_gc *gc, const struct table_walk *walk,
		      const struct listener_state *listener);
/* To be called before the live snapshot can change. */
void tracked_gc_pause(struct tracked_gc *gc);
