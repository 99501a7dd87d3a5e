/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Generic UDP Encapsulation, version 0, as the balancer sends it:
 *
 *   outer IP | UDP | struct gue_header | [struct address: the other owner] | inner IP packet
 *
 * The other owner is surplus data: the header's length covers it and no flag announces it, so
 * Linux's own FOU skips it. The UDP checksum is 0 over IPv4, and computed over IPv6.
 */
#pragma once

#include "address.h"

struct gue_header {
	__u8 words;    /* 32-bit words after this header; the top 3 bits (version, control) are 0 */
	__u8 protocol; /* IPPROTO_IPIP or IPPROTO_IPV6 */
	__be16 flags;  /* 0 */
};
static_assert(sizeof(struct gue_header) == 4, "wire format");

#define GUE_WORDS_BARE 0
#define GUE_WORDS_OTHER_OWNER (sizeof(struct address) / 4)
