/* The programs' counters, summed over all CPUs. */
#pragma once

#include "dataplane/maps.h"

struct counter_name {
	const char *name, *meaning;
};

extern const struct counter_name drop_names[DROP_COUNT], event_names[EVENT_COUNT];

uint64_t count_drops(const struct dataplane *dataplane, enum drop_reason reason);
uint64_t count_events(const struct dataplane *dataplane, enum event_kind event);
struct service_traffic count_service(const struct dataplane *dataplane, uint32_t service);
struct traffic count_backend(const struct dataplane *dataplane, uint32_t backend);
/* The NAT flows that it has been given, and under direct return the SYNs. */
uint64_t count_opened(const struct dataplane *dataplane, uint32_t backend);

/* Allocates the pages that a root which is not live yet needs, and has its rules use them. */
bool counters_reserve(struct dataplane *dataplane, struct root *root, GError **error);
/* For a SERVICE_COUNTER() or BACKEND_COUNTER() that no packet can reach. */
void counter_set(struct dataplane *dataplane, uint32_t counter, struct traffic value);
/* For a number that is about to be reused, and that no packet can reach. */
void clear_service_counters(struct dataplane *dataplane, uint32_t service);
void clear_backend_counters(struct dataplane *dataplane, uint32_t backend);

/* Calls back for each sampled slot. */
void hot_slots_each(const struct dataplane *dataplane,
		    void (*visit)(const struct hot_key *key, const struct hot_slot *slot,
				  void *user),
		    void *user);
/* Halves every count, so that they speak of the recent past. */
void hot_slots_decay(const struct dataplane *dataplane);
