/* A hash table with no locks, so a worker that dies blocks nobody. A slot is one word: part of an
 * ID above its count. At a count of 0 it is free, so backends come and go with no upkeep. A race
 * may give an ID two slots of its bucket, which are then summed.
 */
#include "nginx/loads.h"

#include <stdatomic.h>

enum { WAYS = 8, BUCKETS = 16384, SLOTS = WAYS * BUCKETS };
static constexpr uint64_t COUNT_BITS = (1 << 24) - 1;

static void unmap_table(void *memory)
{
	ngx_shm_free(memory);
}

/* The slots come first, and then each worker's record of what it holds. */
ngx_int_t loads_map(struct load_table *table, ngx_cycle_t *cycle)
{
	auto core = (ngx_core_conf_t *)ngx_get_conf(cycle->conf_ctx, ngx_core_module);
	ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(cycle->pool, 0);
	size_t workers = ngx_max(core->worker_processes, 1);

	table->memory.size = SLOTS * (sizeof(*table->slots) + workers * sizeof(*table->held));
	table->memory.log = cycle->log;
	if (!cleanup || ngx_shm_alloc(&table->memory) != NGX_OK)
		return NGX_ERROR;
	table->slots = (_Atomic uint64_t *)table->memory.addr;
	cleanup->handler = unmap_table;
	cleanup->data = &table->memory;
	return NGX_OK;
}

void loads_start_worker(struct load_table *table)
{
	table->held = (uint32_t *)(table->slots + SLOTS) + ngx_worker * SLOTS;
	for (size_t slot = 0; slot < SLOTS; slot++) {
		uint32_t count = table->held[slot];

		if (count) {
			table->held[slot] = 0;
			table->slots[slot] -= count;
		}
	}
}

static uint32_t first_slot(uint64_t id)
{
	return id % BUCKETS * WAYS;
}

static bool belongs_to(uint64_t word, uint64_t id)
{
	return (word ^ id) <= COUNT_BITS;
}

uint32_t loads_count(const struct load_table *table, uint64_t id)
{
	uint32_t count = 0;

	for (uint32_t way = 0; way < WAYS; way++) {
		uint64_t word = table->slots[first_slot(id) + way];

		if (belongs_to(word, id))
			count += word & COUNT_BITS;
	}
	return count;
}

static bool increment(_Atomic uint64_t *slot, uint64_t id, bool may_claim)
{
	uint64_t word = *slot;

	while (belongs_to(word, id) || (may_claim && !(word & COUNT_BITS)))
		if (atomic_compare_exchange_weak(slot, &word,
						 (id & ~COUNT_BITS) + (word & COUNT_BITS) + 1))
			return true;
	return false;
}

/* The ID's own slot is tried before a free one. If other IDs fill the bucket, nothing is counted.
 */
struct load_hold loads_hold(struct load_table *table, uint64_t id)
{
	for (uint32_t step = 0; step < 2 * WAYS; step++) {
		uint32_t slot = first_slot(id) + step % WAYS;

		if (increment(&table->slots[slot], id, step >= WAYS)) {
			table->held[slot]++;
			return (struct load_hold){ slot, true };
		}
	}
	return (struct load_hold){};
}

void loads_release(struct load_table *table, struct load_hold *hold)
{
	if (!hold->held)
		return;
	hold->held = false;
	table->held[hold->slot]--;
	table->slots[hold->slot]--;
}
