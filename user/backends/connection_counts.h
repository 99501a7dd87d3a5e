/* A GC pass's share of include/connections.h: the flows that no packet counts or stops counting. */
#pragma once

#include "backends/backends.h"
#include "dataplane/flows.h"

void connection_counts_begin(struct backends *backends);
/* For a NAT entry, even one that has just expired. `listener` is its flow's, or nullptr. */
void connection_counts_visit(struct backends *backends, const struct table_walk *walk,
			     const struct listener_state *listener);
void connection_counts_end(struct backends *backends);
