/* Ends connections, for `on_down: reset` and `flows --kill`. Packets reset whichever side sends
 * next; under NAT, a GC pass also resets the sides that are silent. */
#pragma once

#include "backends/nat_gc.h"

/* For a live entry of either table. `listener` is its flow's. */
void resets_visit(struct backends *backends, struct nat_gc *nat, enum table_kind kind,
		  const struct table_walk *walk, const struct listener_state *listener);
/* Whether a backend has gone down since the GC pass under way began, and wants its resets. */
bool resets_are_due(const struct backends *backends);
