/* The parts of a lookup that newer x86-64 processors do with vectors. */
#pragma once

#ifdef __x86_64__
#include "ring/crc32_x86.h"
#include "search.h"

#define WIDE [[gnu::target("pclmul,avx2,bmi2,popcnt")]]

static inline bool can_go_wide(void)
{
	return can_fold_crc() && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
}

/* As search_window(), but it compares all the candidates at once. It reads one word further. */
WIDE static inline uint32_t search_wide(const uint32_t *window, uint32_t last, uint32_t target)
{
	const __m256i limit = _mm256_set1_epi32((int)target);
	uint32_t passed = 0;

#pragma GCC unroll 2
	for (int i = 0; i < SEARCH_WINDOW; i += 8) {
		__m256i higher =
			_mm256_max_epu32(limit, _mm256_loadu_si256((const void *)(window + 1 + i)));

		passed |= _mm256_movemask_ps((__m256)_mm256_cmpeq_epi32(higher, limit)) << i;
	}
	return window[__builtin_popcount(_bzhi_u32(passed, last))];
}
#else
static inline bool can_go_wide(void)
{
	return false;
}
#endif
