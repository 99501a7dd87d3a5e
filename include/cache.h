/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Caches hold what packets may forget. They are never full: a new key takes the place of the one
 * that would expire first, so a flood of keys that are seen once displaces only its own kind.
 *
 * A key's hash picks a line, and gives the tag that stands for the key there. */
#pragma once

#include "compiler.h"

enum cache_kind {
	CACHE_SOURCES,	      /* until when a source has used up its `rate_limit` */
	CACHE_UDP_FLOWS,      /* that `rate_limit` has admitted, outside `nat` */
	CACHE_CONNECTION_IDS, /* the backends of QUIC connections, under `nat` */
	CACHE_KINDS,
};

#define CACHE_WAYS 8
#define CACHE_TIME_BITS 40

struct cache_line {
	__u64 words[CACHE_WAYS]; /* tag << CACHE_TIME_BITS | when it expires */
};

INLINE __u32 cache_lines(enum cache_kind kind)
{
	return kind == CACHE_CONNECTION_IDS ? 1 << 18 : kind == CACHE_UDP_FLOWS ? 1 << 16 : 1 << 14;
}
