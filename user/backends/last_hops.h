/* Follows the routers that NAT's clients are behind. A reply goes to the MAC address that its
 * client last came from, which is no use once the router's address has moved to another. */
#pragma once

#include "backends/backends.h"
#include "dataplane/flows.h"

struct last_hops *last_hops_new(struct backends *backends);
void last_hops_free(struct last_hops *self);

/* After a change in the network. Returns whether a router has moved, which takes a pass. */
bool last_hops_review(struct last_hops *self);

/* These take part in each pass over the NAT table. */
void last_hops_begin(struct last_hops *self);
void last_hops_visit(struct last_hops *self, const struct table_walk *walk);
void last_hops_end(struct last_hops *self);
