/* Reports. docs/commands.md describes their members. */
#pragma once

#include "backends/clusters.h"
#include "backends/discovery.h"
#include "backends/flow_gc.h"

/* What there is to report on. */
struct status_source {
	const struct intent *intent;
	const struct dataplane *dataplane;
	const struct backends *backends; /* with the live snapshot and the interfaces */
	struct flow_counts flows;
	/* Only a running controller has the rest. */
	const struct clusters *clusters;
	const struct discovery *discovery;
	const GPtrArray *problems; /* see base/problems.h */
	uint64_t swaps;
};

json_t *status_report(const struct status_source *source);
/* How far a backend is from having no flows. */
json_t *drain_report(const struct status_source *source, const char *pool,
		     const struct endpoint *at);
/* The migrations under way, for a progress bar. */
json_t *migrations_report(const struct intent *intent);
