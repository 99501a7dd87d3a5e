/* Shares out the process's file descriptors, so that no client can use up those of the others.
 *
 * Seven eighths are for clients and their private upstreams. Each client that is admitted has one
 * private upstream reserved, so every client can block, WATCH or subscribe at once. The rest are
 * for shared upstreams, which may also use what clients leave. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"

struct budget {
	uint32_t files;	      /* for clients and all upstreams */
	uint32_t for_clients; /* and their private upstreams */
	uint32_t max_clients;
	uint32_t
		reserved; /* private upstreams for each client: 0 if --max-clients leaves no room */
	uint32_t ports;	  /* private upstreams that one thread may have to one node */
	atomic_uint by_clients, by_gateway; /* descriptors in use or reserved */
	atomic_uint extras; /* those of `by_clients` that are upstreams beyond the reserved */
};

/* Raises the limit on open files, and fails if it is too low. `max_clients` 0 is the default. */
bool budget_init(struct budget *budget, uint32_t max_clients, uint32_t threads, GError **error);
/* Following the cluster takes a connection to each node. `change` is in their number. */
void budget_note_nodes(struct budget *budget, int change);

bool budget_admit_client(struct budget *budget);
void budget_release_client(struct budget *budget);

static inline bool budget_is_spent(const struct budget *budget)
{
	return budget->by_clients + budget->by_gateway > budget->files;
}

/* Where each client has an upstream reserved, extras leave half of the room for admitting them. */
static inline bool budget_has_too_many_extras(const struct budget *budget)
{
	return budget->by_clients > budget->for_clients ||
	       (budget->reserved && budget->extras > budget->for_clients / 2);
}

/* Idle upstreams should be closed rather than kept. */
static inline bool budget_is_tight(const struct budget *budget)
{
	return budget->by_gateway > (budget->files - budget->for_clients) / 2 &&
	       budget->by_clients + budget->by_gateway > budget->for_clients;
}
