/* Walks the flow tables, a slice at a time. A gc deletes the entries that are no longer needed,
 * counts each backend's flows, resets connections whose slot has moved, and learns which arcs and
 * backends no flow holds on to. */
#pragma once

#include "controller/controller.h"

struct flow_gc *flow_gc_new(struct controller *controller);
void flow_gc_free(struct flow_gc *gc);
/* Starts one as soon as the one under way, if any, has ended. */
void flow_gc_now(struct flow_gc *gc);
/* A table's buckets are numbered differently now, so the gc under way starts over. */
void flow_gc_restart(struct flow_gc *gc);
/* Somebody is waiting for fresh counts. */
void flow_gc_soon(struct flow_gc *gc);

/* How many have ended. */
uint64_t flow_gc_count(const struct flow_gc *gc);

/* Without a live controller: makes the counts that a gc would, and changes no entry. */
void count_flows(struct controller *controller);
