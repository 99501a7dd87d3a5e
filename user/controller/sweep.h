/* Walks the flow tables, a slice at a time. A sweep deletes the entries that are no longer needed,
 * counts each server's flows, resets connections whose slot has moved, and learns which arcs and
 * servers no flow holds on to. */
#pragma once

#include "controller/controller.h"

struct sweep *sweep_new(struct controller *controller);
void sweep_free(struct sweep *sweep);
/* Starts one as soon as the one under way, if any, has ended. */
void sweep_now(struct sweep *sweep);
/* A table's buckets are numbered differently now, so the sweep under way starts over. */
void sweep_restart(struct sweep *sweep);
/* Somebody is waiting for fresh counts. */
void sweep_soon(struct sweep *sweep);

/* How many have ended. */
uint64_t sweep_count(const struct sweep *sweep);

/* Without a live controller: makes the counts that a sweep would, and changes no entry. */
void count_flows(struct controller *controller);
