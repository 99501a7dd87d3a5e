/* From a backend's next hop to what XDP needs to send there. */
#pragma once

#include "backends/backends.h"

/* Fills in the slot but for its path's number and its health. Returns whether there is a path. */
bool nexthop_fill(const struct snapshot *snapshot, const struct backend_state *backend,
		  struct backend_slot *slot, struct path *path);

/* An address of this host's, in that family, that a backend behind the hop can answer to. It is no
 * VIP if there is a choice, since a direct-return backend would keep such an answer to itself. */
bool nexthop_source(const struct network *network, const struct snapshot *snapshot,
		    const struct hop *hop, int family, struct address *source);

/* Refuses a backend that the listener's service can never reach as the network is. */
bool nexthop_check(const struct listener_state *listener, const struct backend_state *backend,
		   GError **error);
/* The same for all that the staged snapshot brings. */
bool nexthops_check(const struct backends *backends, GError **error);
