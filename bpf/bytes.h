/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Looking for a byte among eight at once. */
#pragma once

#include "compiler.h"

#define EACH_BYTE 0x0101010101010101ULL

/* Flags each of the eight bytes that is below a limit of 128 at most, in its top bit. Above a true
 * flag, there may be false ones. */
INLINE __u64 has_byte_below(__u64 bytes, __u8 limit)
{
	return (bytes - EACH_BYTE * limit) & ~bytes & EACH_BYTE << 7;
}

INLINE __u64 has_byte(__u64 bytes, __u8 byte)
{
	return has_byte_below(bytes ^ EACH_BYTE * byte, 1);
}

/* The number of the lowest byte that has its flag. */
INLINE __u32 first_flagged(__u64 flags)
{
	return ((flags & -flags) >> 7) * 0x0001020304050607 >> 56;
}
