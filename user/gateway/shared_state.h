/* What the gateway's threads share. */
#pragma once

#include <stdatomic.h>

#include "gateway/budget.h"
#include "gateway/options.h"
#include "gateway/script_cache.h"
#include "redis/topology.h"

struct shared_state {
	const struct gateway_options *options;
	GPtrArray *workers;
	GMutex lock; /* for the next four */
	/* Keys by slot, at the last two turns of the window in hot_slots.h. */
	uint64_t older_keys[SLOT_COUNT], newer_keys[SLOT_COUNT];
	struct topology *topology;
	struct catalog *catalog;
	atomic_uint generation; /* goes up when either of the last two changes */
	atomic_bool topology_stale, catalog_stale, draining;
	int wakeup_fd; /* an eventfd that wakes the main thread */
	atomic_uint clients, running;
	struct budget budget;
	struct script_cache *scripts;
	_Atomic uint64_t last_client_id, client_list_ticket;
	atomic_bool reported_info_refusal;
	char id[NODE_ID_SIZE]; /* under which cluster clients see the gateway */
	/* Until when each slot counts as a job queue's, in seconds; the last is for any slot. */
	atomic_uint queue_until[SLOT_COUNT + 1];
};

/* Raises one of the flags above, so that the main thread asks the cluster again. */
void request_refresh(struct shared_state *shared, atomic_bool *stale);
