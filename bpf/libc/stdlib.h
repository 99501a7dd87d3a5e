/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Named by parts of xxhash.h that BPF programs do not call. */
#pragma once

#include <stddef.h>

void *malloc(size_t size);
void free(void *memory);
