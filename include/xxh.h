/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* xxHash, inlined: the same code serves the kernel and user space. */
#pragma once

#define XXH_INLINE_ALL
/* The verifier forbids testing a pointer's alignment. */
#define XXH_FORCE_ALIGN_CHECK 0

#ifdef __bpf__
/* Inlined all the way down, a hash of a fixed length has no loop, branch or call left in it. */
#include <stdlib.h>
#define XXH_NO_XXH3
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#include <xxhash.h>
#pragma clang attribute pop
#else
#include <xxhash.h>
#endif
