#pragma once

#include <limits.h>
#include <malloc.h>

/* Rings come and go in many megabytes, and fresh pages cost more than building them. From now on
 * the process keeps what it frees, until it calls malloc_trim(). */
static inline void reuse_freed_memory(void)
{
	mallopt(M_ARENA_MAX, 1); /* only the first arena can hold a large ring */
	mallopt(M_MMAP_MAX, 0);
	mallopt(M_TRIM_THRESHOLD, INT_MAX);
}
