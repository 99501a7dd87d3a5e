/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The C library's headers do not compile for BPF. This folder has what xxhash.h asks of them. */
#pragma once

#define memcpy __builtin_memcpy
#define memset __builtin_memset
