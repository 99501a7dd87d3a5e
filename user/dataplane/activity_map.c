#include "dataplane/activity_map.h"

#include <bpf/bpf.h>

static bool needs_activity(const struct root *root)
{
	for (uint32_t i = 1; root && i < root->rule_count; i++)
		if (root->rules[i].remembers)
			return true;
	return false;
}

void activity_note(const struct dataplane *dataplane, uint32_t cell, uint32_t now)
{
	struct activity *activity = dataplane->activity.memory;

	if (activity)
		activity->cells[cell] = activity_stamp(now);
}

bool activity_reserve(struct dataplane *dataplane, const struct root *root, bool all_active,
		      GError **error)
{
	struct mapping *mapping = &dataplane->activity;
	uint32_t now = tick_now();

	if (mapping->memory || !needs_activity(root))
		return true;
	if (!mapping_create(mapping, "ringlb_activity", sizeof(struct activity), 1, 0, error))
		return false;
	for (uint32_t cell = 0; all_active && cell < ACTIVITY_CELLS; cell++)
		activity_note(dataplane, cell, now);
	if (mapping_install(mapping, dataplane->maps[MAP_ACTIVITY], 0, error))
		return true;
	mapping_close(mapping);
	return false;
}

void activity_collect(struct dataplane *dataplane)
{
	if (!dataplane->activity.memory || needs_activity(dataplane->root))
		return;
	mapping_close(&dataplane->activity);
	bpf_map_delete_elem(dataplane->maps[MAP_ACTIVITY], &(uint32_t){ 0 });
}

bool activity_backend_got_udp(const struct dataplane *dataplane, uint32_t backend, uint32_t ticks)
{
	const struct activity *activity = dataplane->activity.memory;

	return activity && stamp_is_within(activity->backends[backend], tick_now(), ticks);
}
