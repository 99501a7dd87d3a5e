/* The controller's share of NAT, done as flow_gc.h walks the table: it resets the connections that
 * lose their entries, follows the clients' routers, and sees ports and entries running out. */
#pragma once

#include "backends/backends.h"
#include "dataplane/flows.h"

struct nat_gc *nat_gc_new(struct event_base *base, struct dataplane *dataplane,
			  struct backends *backends);
void nat_gc_free(struct nat_gc *gc);

void nat_gc_begin(struct nat_gc *gc);
/* The `now` for the pass's walks. It is in the past, so that they meet the entries that have
 * expired since the last pass. */
uint32_t nat_gc_since(const struct nat_gc *gc);
/* Returns whether the entry is live. `listener` is nullptr if no service has its flow. */
bool nat_gc_visit(struct nat_gc *gc, const struct table_walk *walk,
		  const struct listener_state *listener);
void nat_gc_end(struct nat_gc *gc);

/* After a change in the network. Returns whether entries need a pass now. */
bool nat_gc_review(const struct nat_gc *gc);
/* Adds what was nearly used up in the last pass. */
void nat_gc_problems(const struct nat_gc *gc, GPtrArray *problems);

/* Ends the walk's flow, and resets both ends of a connection. If a packet has changed the
 * entry since the walk copied it, that is left to the next pass. */
void nat_reset_flow(struct nat_gc *gc, const struct table_walk *walk);
/* Whether the pass met connections whose resets may need repeating. */
bool nat_gc_is_resetting(const struct nat_gc *gc);
