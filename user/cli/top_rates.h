/* What `top` shows: the status report, with rates and hot slots added. */
#pragma once

#include "base/json.h"

struct reading {
	json_t *report; /* nullptr before the first, and after a failure */
	int64_t taken_at;
};

/* Replaces the reading with a new one, whose rates are those since the old. */
bool take_reading(struct reading *reading, GError **error);

/* A new array of the pool's backends, and then those that are leaving it. */
json_t *pool_members(const json_t *pool);
