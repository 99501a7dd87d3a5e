/* Decides what each backend is asked, and carries the prober's packets along the forwarding path.
 */
#pragma once

#include "backends/backends.h"

/* Gives `backends` their prober and their sender. */
struct probes *probes_new(struct event_base *base, struct backends *backends, GError **error);
void probes_free(struct probes *probes);

/* Gives the snapshot's backends their probe plans. Unless it is the live one, backends that have
 * had traffic keep the plan that they have. */
void probes_assign(struct probes *probes, const struct snapshot *snapshot);

/* A new plan that asks the base ring's backends through these listeners; nullptr if they are
 * unchecked. */
const struct probe_plan *probes_plan_for(const struct backends *backends,
					 const struct snapshot *snapshot,
					 const GPtrArray *listeners,
					 const struct base_ring *base_ring);
/* The kind of check that the pool gets: HEALTH_NONE if it is unchecked. */
enum health_kind health_kind_of(const struct pool *pool, bool serves_tcp);
/* A new plan for that check, on the paths of those live listeners. */
const struct probe_plan *probes_plan_with(const struct backends *backends,
					  const GPtrArray *listeners, const struct health *health);
