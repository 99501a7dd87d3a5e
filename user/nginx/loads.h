/* Counts of requests in flight, by any 64-bit ID, that all the workers of one config share. */
#pragma once

#include "nginx/nginx.h"

/* One request's part of a count. Zeroed, it holds nothing. */
struct load_hold {
	uint32_t slot;
	bool held;
};

struct load_table {
	bool wanted;
	ngx_shm_t memory;
	_Atomic uint64_t *slots;
	uint32_t *held; /* this worker's part of each slot's count */
};

/* For the master, before it forks. The memory lasts as long as the cycle. */
ngx_int_t loads_map(struct load_table *table, ngx_cycle_t *cycle);

/* Takes back whatever a crashed worker of the same number still held. */
void loads_start_worker(struct load_table *table);

uint32_t loads_count(const struct load_table *table, uint64_t id);
struct load_hold loads_hold(struct load_table *table, uint64_t id);
void loads_release(struct load_table *table, struct load_hold *hold);
