#include "dataplane/counters.h"

#include <bpf/bpf.h>
#include <errno.h>

#define DROP_NAME(id, name, meaning) [DROP_##id] = { name, meaning },
#define EVENT_NAME(id, name, meaning) [EVENT_##id] = { name, meaning },

const struct counter_name drop_names[DROP_COUNT] = { DROP_REASONS(DROP_NAME) };
const struct counter_name event_names[EVENT_COUNT] = { EVENTS(EVENT_NAME) };

static uint64_t load(const __u64 *counter)
{
	return __atomic_load_n(counter, __ATOMIC_RELAXED);
}

uint64_t count_drops(const struct dataplane *dataplane, enum drop_reason reason)
{
	uint64_t total = 0;

	for (uint32_t cpu = 0; cpu < dataplane->cpu_count; cpu++)
		total += load(&dataplane->cpus[cpu].drops[reason]);
	return total;
}

uint64_t count_events(const struct dataplane *dataplane, enum event_kind event)
{
	uint64_t total = 0;

	for (uint32_t cpu = 0; cpu < dataplane->cpu_count; cpu++)
		total += load(&dataplane->cpus[cpu].events[event]);
	return total;
}

enum { PLACES = 2 };

/* Finds where a CPU keeps a counter: in struct cpu, in a page, or in both. Returns how many. */
static int find_counter(const struct dataplane *dataplane, uint32_t cpu, uint32_t counter,
			struct traffic *places[PLACES])
{
	struct counter_page *pages = dataplane->counter_pages[counter / PAGE_COUNTERS].memory;
	int count = 0;

	if (counter < SERVICE_COUNTER(INLINE_SERVICES, 0))
		places[count++] = &dataplane->cpus[cpu].services[counter / 2][counter % 2];
	else if (counter >= BACKEND_COUNTER(0) && counter < BACKEND_COUNTER(INLINE_BACKENDS))
		places[count++] = &dataplane->cpus[cpu].backends[counter - BACKEND_COUNTER(0)];
	else if (counter >= OPENED_COUNTER(0) && counter < OPENED_COUNTER(INLINE_BACKENDS))
		places[count++] = &dataplane->cpus[cpu].opened[counter - OPENED_COUNTER(0)];
	if (pages)
		places[count++] = &pages[cpu].counters[counter % PAGE_COUNTERS];
	return count;
}

static struct traffic sum(const struct dataplane *dataplane, uint32_t counter)
{
	struct traffic total = { 0 }, *places[PLACES];

	for (uint32_t cpu = 0; cpu < dataplane->cpu_count; cpu++) {
		for (int i = find_counter(dataplane, cpu, counter, places); i--;) {
			total.packets += load(&places[i]->packets);
			total.bytes += load(&places[i]->bytes);
		}
	}
	return total;
}

struct service_traffic count_service(const struct dataplane *dataplane, uint32_t service)
{
	return (struct service_traffic){ sum(dataplane, SERVICE_COUNTER(service, REQUESTS)),
					 sum(dataplane, SERVICE_COUNTER(service, REPLIES)) };
}

struct traffic count_backend(const struct dataplane *dataplane, uint32_t backend)
{
	return sum(dataplane, BACKEND_COUNTER(backend));
}

uint64_t count_opened(const struct dataplane *dataplane, uint32_t backend)
{
	struct traffic pair = sum(dataplane, OPENED_COUNTER(backend));

	return *opened_in(&pair, backend);
}

void counter_set(struct dataplane *dataplane, uint32_t counter, struct traffic value)
{
	struct traffic *places[PLACES];

	for (uint32_t cpu = 0; cpu < dataplane->cpu_count; cpu++) {
		for (int i = find_counter(dataplane, cpu, counter, places); i--;) {
			*places[i] = value;
			value = (struct traffic){ 0 };
		}
	}
}

void clear_service_counters(struct dataplane *dataplane, uint32_t service)
{
	counter_set(dataplane, SERVICE_COUNTER(service, REQUESTS), (struct traffic){ 0 });
	counter_set(dataplane, SERVICE_COUNTER(service, REPLIES), (struct traffic){ 0 });
}

void clear_backend_counters(struct dataplane *dataplane, uint32_t backend)
{
	struct traffic *places[PLACES];

	counter_set(dataplane, BACKEND_COUNTER(backend), (struct traffic){ 0 });
	for (uint32_t cpu = 0; cpu < dataplane->cpu_count; cpu++)
		for (int i = find_counter(dataplane, cpu, OPENED_COUNTER(backend), places); i--;)
			*opened_in(places[i], backend) = 0;
}

static bool add_page(struct dataplane *dataplane, uint32_t counter, GError **error)
{
	uint32_t number = counter / PAGE_COUNTERS;
	struct mapping *page = &dataplane->counter_pages[number];

	if (page->memory ||
	    (counter_page_create(page, error) &&
	     mapping_install(page, dataplane->maps[MAP_COUNTER_PAGES], number, error)))
		return true;
	mapping_close(page);
	return false;
}

bool counters_reserve(struct dataplane *dataplane, struct root *root, GError **error)
{
	bool paged = root->backend_count > INLINE_BACKENDS;

	for (struct rule *rule = root->rules + 1; rule < root->rules + root->rule_count; rule++) {
		if (paged)
			rule->flags |= RULE_PAGED_BACKENDS;
		if (rule->service >= INLINE_SERVICES &&
		    !add_page(dataplane, SERVICE_COUNTER(rule->service, REQUESTS), error))
			return false;
	}
	for (uint32_t backend = 0; paged && backend < root->backend_count; backend += PAGE_COUNTERS)
		if (!add_page(dataplane, BACKEND_COUNTER(backend), error) ||
		    !add_page(dataplane, OPENED_COUNTER(backend), error))
			return false;
	return true;
}

void hot_slots_each(const struct dataplane *dataplane,
		    void (*visit)(const struct hot_key *key, const struct hot_slot *slot,
				  void *user),
		    void *user)
{
	enum { BATCH = 256 };
	g_autofree struct hot_slot *slots = g_new(struct hot_slot, BATCH);
	struct hot_key keys[BATCH];
	uint32_t position = 0;

	for (bool first = true, more = true; more; first = false) {
		uint32_t count = BATCH;
		int result = bpf_map_lookup_batch(dataplane->maps[MAP_HOT_SLOTS],
						  first ? nullptr : &position, &position, keys,
						  slots, &count, nullptr);

		more = !result;
		for (uint32_t i = 0; (more || result == -ENOENT) && i < count; i++)
			visit(&keys[i], &slots[i], user);
	}
}

static void halve(const struct hot_key *key, const struct hot_slot *slot, void *map)
{
	struct hot_slot halved = *slot;

	halved.requests /= 2;
	if (halved.requests)
		bpf_map_update_elem(*(const int *)map, key, &halved, BPF_EXIST);
	else
		bpf_map_delete_elem(*(const int *)map, key);
}

void hot_slots_decay(const struct dataplane *dataplane)
{
	hot_slots_each(dataplane, halve, (void *)&dataplane->maps[MAP_HOT_SLOTS]);
}
