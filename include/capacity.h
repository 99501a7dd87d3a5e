/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The most that one config may hold. */
#pragma once

#define MAX_INTERFACES 32
#define MAX_SERVICES 4096
#define MAX_POOLS 4096
#define MAX_BACKENDS 65535   /* in all pools together */
#define MAX_LISTENERS 16384  /* each `listen` with each `protocol` */
#define MAX_ALLOWED 32768    /* prefixes in all `allow` lists together */
#define MAX_DENIED (1 << 20) /* prefixes in all `deny` lists together */
#define MAX_RATE_LIMIT 1000000
#define MAX_NAT_SOURCES 64
#define MAX_WEIGHT 65535
#define MAX_RING_POINTS (1 << 25)
#define MAX_TOTAL_POINTS (1 << 27) /* in all distinct rings together */
#define MAX_SLOT_BACKENDS 1024	   /* in a pool that is steered by slot or key */
#define MAX_FLOWS (1 << 24)	   /* in one flow table */
