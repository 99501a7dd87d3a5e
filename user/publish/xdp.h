/* Publishes snapshots to the BPF maps. All that can fail happens in xdp_prepare(), where no packet
 * looks; xdp_commit() is one atomic swap. A controller that only publishes files has nullptr for
 * its publisher, with which these functions do nothing. */
#pragma once

#include "backends/backends.h"

struct xdp_publisher;

/* It calls backends->changed when the live snapshot should be published again. */
struct xdp_publisher *xdp_publisher_new(struct event_base *base, struct dataplane *dataplane,
					struct interfaces *interfaces, struct backends *backends,
					GError **error);
void xdp_publisher_free(struct xdp_publisher *publisher);

/* The tick at which a flow last found no room in the table of tracked flows. */
uint32_t xdp_last_untracked(const struct dataplane *dataplane);
/* Attaches the program to each of the config's interfaces that lacks it. */
bool xdp_attach(struct xdp_publisher *publisher, const struct config *config, GError **error);

/* To be called just before a live snapshot is compiled. Sets conditions->last_untracked. */
void xdp_begin(struct xdp_publisher *publisher, struct conditions *conditions);
/* NAT keeps clear of `ports`, which may be nullptr if no service has it. */
bool xdp_prepare(struct xdp_publisher *publisher, const struct snapshot *snapshot, GError **error);
bool xdp_commit(struct xdp_publisher *publisher, GError **error);
/* Must follow xdp_begin(), whether or not anything was committed. */
void xdp_end(struct xdp_publisher *publisher);

/* These return whether the live snapshot should be published again. The first looks for programs
 * that somebody removed. The second also follows devices, and is to be called every second. */
bool xdp_find_lost(struct xdp_publisher *publisher);
bool xdp_watch(struct xdp_publisher *publisher);

/* Frees what no packet can reach any more. Older kernels make that slow, so it follows the reply.
 */
void xdp_tidy(struct xdp_publisher *publisher);
/* See base/problems.h. */
void xdp_problems(const struct xdp_publisher *publisher, GPtrArray *problems);
