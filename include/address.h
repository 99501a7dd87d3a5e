/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* One address type for both families, in the kernel and in user space. */
#pragma once

#include "compiler.h"

/* Network byte order. IPv4 is mapped: ::ffff:a.b.c.d. */
struct address {
	union {
		__u64 halves[2];
		__u32 words[4];
		__u8 bytes[16];
	};
};

#define IPV4_MAPPED 0xffff0000U

INLINE struct address address_from_ipv4(__be32 ipv4)
{
	return (struct address){ .halves = { 0, (__u64)ipv4 << 32 | IPV4_MAPPED } };
}

INLINE bool address_is_ipv6(const struct address *address)
{
	return address->halves[0] || address->words[2] != IPV4_MAPPED;
}

INLINE bool address_equal(const struct address *a, const struct address *b)
{
	return !((a->halves[0] ^ b->halves[0]) | (a->halves[1] ^ b->halves[1]));
}

/* The same for two addresses that are known to be of that family. */
INLINE bool address_equal_as(const struct address *a, const struct address *b, bool ipv6)
{
	return ipv6 ? address_equal(a, b) : a->words[3] == b->words[3];
}
