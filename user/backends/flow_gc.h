/* Walks the flow tables, a slice at a time. A pass deletes the entries that are no longer needed,
 * counts each backend's flows, resets connections whose slot has moved, and learns which arcs and
 * backends no flow holds on to. */
#pragma once

#include "backends/nat_gc.h"

struct flow_counts {
	uint64_t entries[TABLE_KINDS]; /* that were live */
	uint64_t tracked_in_use; /* those of that table that would not give way to a new flow */
	uint64_t passes;	 /* that have ended */
};

/* It calls backends->changed after it has freed a backend. */
struct flow_gc *flow_gc_new(struct event_base *base, struct dataplane *dataplane,
			    struct backends *backends);
void flow_gc_free(struct flow_gc *gc);
/* Starts a pass as soon as the one under way, if any, has ended. */
void flow_gc_now(struct flow_gc *gc);
/* Somebody is waiting for fresh counts. */
void flow_gc_soon(struct flow_gc *gc);
/* Its part for NAT entries. */
const struct nat_gc *flow_gc_nat(const struct flow_gc *gc);
/* As of the last pass. */
struct flow_counts flow_gc_counts(const struct flow_gc *gc);
/* Adds to a list of struct problem. */
void flow_gc_problems(const struct flow_gc *gc, GPtrArray *problems);

/* Without a live controller: makes the counts that a pass would, and changes no entry. */
bool count_flows(struct dataplane *dataplane, struct backends *backends, struct flow_counts *counts,
		 GError **error);
