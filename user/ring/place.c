#include <inttypes.h>

#include "capacity.h"
#include "ring/points.h"
#include "xxh.h"

static int compare_keys(const void *a, const void *b)
{
	return strcmp(((const struct placed *)a)->key, ((const struct placed *)b)->key);
}

static struct roster *roster_new(const struct ring_member *members, uint32_t count, GError **error)
{
	struct roster *roster = g_malloc0(sizeof(*roster) + count * sizeof(struct placed));

	for (uint32_t i = 0; i < count; i++) {
		if (members[i].weight)
			roster->members[roster->count++] =
				(struct placed){ members[i].key, members[i].weight, i };
		roster->weight += members[i].weight;
	}
	if (!roster->count) {
		g_free(roster);
		fail(error, "a ring needs a backend with a weight above 0");
		return nullptr;
	}
	roster->owners = count;
	qsort(roster->members, roster->count, sizeof(struct placed), compare_keys);
	return roster;
}

struct ring *ring_place(enum ring_kind kind, uint32_t points, const struct ring_member *members,
			uint32_t count, GError **error)
{
	g_autofree struct roster *roster = roster_new(members, count, error);

	if (!roster)
		return nullptr;
	for (struct placed *m = roster->members; m < roster->members + roster->count; m++) {
		m->points = ring_member_points(kind, points, m->weight);
		roster->points += m->points;
	}
	if (!roster->points || roster->points > MAX_RING_POINTS) {
		fail(error, "a ring takes 1 to %d points, not %" PRIu64 "; change `points`",
		     MAX_RING_POINTS, roster->points);
		return nullptr;
	}
	return kind == RING_KETAMA ? place_ketama(roster, error) : place_balanced(roster, error);
}

struct ring *ring_place_slots(const struct ring_member *members, uint32_t count, GError **error)
{
	g_autofree struct roster *roster = roster_new(members, count, error);

	if (roster && roster->count > MAX_SLOT_BACKENDS) {
		fail(error, "a slot table takes at most %d backends, not %u; split the pool",
		     MAX_SLOT_BACKENDS, roster->count);
		return nullptr;
	}
	return roster ? place_slots(roster, error) : nullptr;
}

uint32_t ring_position(enum ring_kind kind, const void *key, size_t size)
{
	return kind == RING_KETAMA ? ketama_position(key, size) : XXH3_64bits(key, size) >> 32;
}
