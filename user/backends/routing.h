/* Tells the network on whose behalf each backend's route is looked up: in the VRFs of the config's
 * interfaces, and from the source address that its services use. */
#pragma once

#include "backends/backends.h"

/* Starts following the adopted backends' next hops, under the saved config if there is one. */
void routing_adopt(struct backends *backends, const struct config *saved);
/* Gives the snapshot's backends their next hops. Unless it is live, those that the config in force
 * uses keep theirs. */
void routing_assign(struct backends *backends, const struct snapshot *snapshot);

/* A change can move backends that are in use to other next hops. These are resolved beforehand, as
 * each backend's `other_hop`. */
void routing_stage(struct backends *backends, const struct snapshot *draft);
/* Exchanges the hops in use with the staged ones. A second call undoes that. */
void routing_switch(struct backends *backends);
/* Lets go of the hops that are not in use. */
void routing_unstage(struct backends *backends);

/* XDP has one next hop for a backend, so this refuses `nat: sources` that are routed apart. */
bool routing_check_sources(const struct backends *backends, const struct snapshot *snapshot,
			   GError **error);

/* network_hold() for the host's route to a client, under the live config. */
const struct hop *routing_hold_client(const struct backends *backends,
				      const struct address *client);
