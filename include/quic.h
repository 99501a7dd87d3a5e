/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The table from QUIC server IDs to backends. A server ID follows the first byte of a connection
 * ID, as in QUIC-LB without encryption. The table is open-addressed, and at most a quarter full. */
#pragma once

#include "xxh.h"

#include "compiler.h"

/* The limits of RFC 9000, 17.2, and of QUIC-LB, which leaves four bytes for a nonce. */
#define CONNECTION_ID_MOST 20
#define SERVER_ID_MOST 15

#define SERVER_PROBES 32

enum server_state {
	SERVER_TAKES_NEW, /* also packets that may open a connection go by its ID */
	SERVER_KEEPS_OWN,
	/* Packets for these two renew the backend's `named_until`, as no flow entry tells of them.
	 */
	SERVER_DRAINING,
	SERVER_REMOVED, /* its ID counts only until then */
};

struct server_slot {
	__u64 key;
	__u32 backend; /* 0: the slot is empty */
	__u32 state;
};

#define SERVER_SLOT_WORDS 4
static_assert(sizeof(struct server_slot) == SERVER_SLOT_WORDS * sizeof(__u32), "no padding");

/* `last` is the eight bytes that end with the ID. `first`, the eight that begin with it, counts
 * only for a longer one. */
INLINE __u64 server_key(__u64 first, __u64 last, __u32 length)
{
	return length <= 8 ? last >> (64 - 8 * length) : last + first * XXH_PRIME64_2;
}

/* The slot to try at that turn, in a table of 2^bits. */
INLINE __u32 server_probe(__u64 key, __u32 bits, __u32 turn)
{
	return (key * XXH_PRIME64_1 + ((__u64)turn << (64 - bits))) >> (64 - bits);
}

/* The start of a UDP datagram. */
struct quic_head {
	__u8 udp[8];
	__u8 bytes[40];
	__u32 size; /* of `bytes` */
};

struct server_search {
	struct quic_head head;
	struct server_slot found;
};
