#include "base/ticks.h"

#include <time.h>

#include "table.h"

uint32_t tick_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return (now.tv_sec * UINT64_C(1000000000) + now.tv_nsec) >> TICK_SHIFT;
}

uint32_t ticks_from_milliseconds(int64_t milliseconds)
{
	return milliseconds ? (milliseconds * 1000000 >> TICK_SHIFT) + 2 : 0;
}

double ticks_to_seconds(int64_t ticks)
{
	return (double)ticks * (1 << TICK_SHIFT) / 1e9;
}
