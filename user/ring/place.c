#include "ring/place.h"

#include <errno.h>

#include "capacity.h"
#include "ring/points.h"
#include "xxh.h"

struct ring *ring_build(enum ring_kind kind, uint32_t points, const struct ring_member *members,
			uint32_t count)
{
	auto_free struct roster *roster = roster_new(members, count);

	if (!roster)
		return nullptr;
	for (struct placed *m = roster->members; m < roster->members + roster->count; m++) {
		m->points = ring_member_points(kind, points, m->weight);
		roster->points += m->points;
	}
	if (!roster->points || roster->points > MAX_RING_POINTS) {
		errno = ERANGE;
		return nullptr;
	}
	return kind == RING_KETAMA ? place_ketama(roster) : place_balanced(roster);
}

uint32_t ring_position(enum ring_kind kind, const void *key, size_t size)
{
	return kind == RING_KETAMA ? ketama_position(key, size) : XXH3_64bits(key, size) >> 32;
}
