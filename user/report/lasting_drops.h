/* Tells drops that go on from those that pass, and reports the former as problems. */
#pragma once

#include "dataplane/counters.h"

/* It starts as all zeros. */
struct drop_history {
	bool begun;
	uint64_t totals[DROP_COUNT];
	uint32_t seconds[DROP_COUNT]; /* bit N: there were drops N samples ago */
};

/* To be called once a second. */
void drop_history_sample(struct drop_history *history, const struct dataplane *dataplane);
void drop_history_problems(const struct drop_history *history, GPtrArray *problems);
