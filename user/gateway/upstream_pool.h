/* Opens upstreams and closes them again. No function here fails: if a node cannot be reached, the
 * parts sent on its upstream hear of it. */
#pragma once

#include "gateway/upstream.h"

static inline struct upstream *upstream_if_open(const struct login *login, uint16_t node,
						enum lane lane)
{
	uint32_t index = node * LANE_COUNT + lane;

	return index < login->upstreams->len ? login->upstreams->pdata[index] : nullptr;
}

struct upstream *upstream_open_shared(struct worker *worker, struct login *login, uint16_t node,
				      enum lane lane);

static inline struct upstream *upstream_shared(struct worker *worker, struct login *login,
					       uint16_t node, enum lane lane)
{
	struct upstream *upstream = upstream_if_open(login, node, lane);

	return upstream ? upstream : upstream_open_shared(worker, login, node, lane);
}

struct upstream *upstream_private(struct worker *worker, struct upstream_owner *owner,
				  struct login *login, uint16_t node, enum upstream_use use);

/* Closes those that have timed out, are idle, or lead to a node that has gone; and probes nodes
 * that are silent. */
void upstreams_review(struct worker *worker);
void upstreams_close_all(struct worker *worker);
