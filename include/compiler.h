/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What the code that both sides compile asks of its compiler. */
#pragma once

#include <linux/types.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "ringlb supports little-endian machines only"
#endif

#define INLINE static inline __attribute__((always_inline))

/* Hides a value from the optimizer, which would otherwise turn masks back into branches, or drop a
 * bound that the verifier needs. */
#define opaque(value) __asm__("" : "+r"(value))
