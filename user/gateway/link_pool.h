/* Opens links and closes them again. No function here fails: if a node cannot be reached, the parts
 * sent on its link hear of it. */
#pragma once

#include "gateway/link.h"

static inline struct link *link_if_open(const struct login *login, uint16_t node, enum lane lane)
{
	uint32_t index = node * LANE_COUNT + lane;

	return index < login->shared->len ? login->shared->pdata[index] : NULL;
}

struct link *link_open_shared(struct worker *worker, struct login *login, uint16_t node,
			      enum lane lane);

static inline struct link *link_shared(struct worker *worker, struct login *login, uint16_t node,
				       enum lane lane)
{
	struct link *link = link_if_open(login, node, lane);

	return link ? link : link_open_shared(worker, login, node, lane);
}

struct link *link_private(struct worker *worker, struct link_owner *owner, struct login *login,
			  uint16_t node, enum link_use use);

/* Closes those that have timed out, are idle, or lead to a node that has gone; and probes nodes
 * that are silent. */
void links_review(struct worker *worker);
void links_close_all(struct worker *worker);
