/* CRC32 by carry-less multiplication, as in Intel's "Fast CRC Computation for Generic Polynomials
 * Using PCLMULQDQ". A block of 16 bytes is folded into the next by multiplying its halves with
 * powers of x, modulo the polynomial. */
#pragma once

#include <immintrin.h>
#include <stdint.h>

#define CRC_FOLDING [[gnu::target("pclmul,sse4.1")]]

enum { CRC_BLOCK = 16 };

static inline bool can_fold_crc(void)
{
	return __builtin_cpu_supports("pclmul") && __builtin_cpu_supports("sse4.1");
}

CRC_FOLDING static inline __m128i fold_block(__m128i block, __m128i powers, __m128i next)
{
	return _mm_clmulepi64_si128(block, powers, 0x00) ^
	       _mm_clmulepi64_si128(block, powers, 0x11) ^ next;
}

/* For at least CRC_BLOCK bytes. */
CRC_FOLDING static inline uint32_t folded_crc(const uint8_t *key, size_t size)
{
	/* A window into this shifts a block by whole bytes. A negative index gives a zero. */
	static const int8_t shifts[2 * CRC_BLOCK] = { -16, -15, -14, -13, -12, -11, -10, -9,
						      -8,  -7,	-6,  -5,  -4,  -3,  -2,	 -1,
						      0,   1,	2,   3,	  4,   5,   6,	 7,
						      8,   9,	10,  11,  12,  13,  14,	 15 };
	const __m128i powers = _mm_set_epi64x(0xccaa009e, 0xae689191); /* x^95, x^159 */
	const __m128i barrett = _mm_set_epi64x(0x1db710641, (int64_t)0xb4e5b025f7011641);
	const uint8_t *last = key + size - CRC_BLOCK;
	__m128i block = _mm_loadu_si128((const void *)key) ^ _mm_cvtsi32_si128(-1);

	while ((key += CRC_BLOCK) <= last)
		block = fold_block(block, powers, _mm_loadu_si128((const void *)key));

	/* The bytes that are left push as many out of the block, and those are folded back in. */
	__m128i up = _mm_loadu_si128((const void *)(shifts + size % CRC_BLOCK));
	__m128i down = up ^ _mm_set1_epi8(INT8_MIN);

	block = fold_block(_mm_shuffle_epi8(block, up), powers,
			   _mm_blendv_epi8(_mm_loadu_si128((const void *)last),
					   _mm_shuffle_epi8(block, down), up));

	/* Down to 96 bits, and then Barrett's reduction gives the remainder. */
	block = _mm_clmulepi64_si128(block, powers, 0x10) ^ _mm_srli_si128(block, 8);
	block ^= _mm_clmulepi64_si128(_mm_clmulepi64_si128(block, barrett, 0x00), barrett, 0x10);
	return ~_mm_extract_epi32(block, 2);
}
