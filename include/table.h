/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The flow tables: one for flows on moving arcs, one for NAT.
 *
 * A table is an array of buckets, and an entry stays in the bucket that its flow hashes to. Lookups
 * take no lock. An entry is live until its deadline, so nothing has to delete it; its state changes
 * only by compare-and-swap, and the generation in it exposes an entry that was reused meanwhile.
 *
 * To resize a table, the controller adds an array of the new size. New flows go there, the entries
 * of the older arrays are moved there one by one (bpf/move.h), and an array that is empty is freed.
 * A move writes the copy and then ends the original, so a lookup that goes from the oldest array to
 * the newest cannot miss the flow. */
#pragma once

#include "flow.h"

#define BUCKET_WAYS 64
/* Buckets are half full at the configured size, where one in five million overflows. */
#define FLOWS_PER_BUCKET 32
#define REPLIES_PER_BUCKET 1024

/* The clock is CLOCK_MONOTONIC_COARSE in ticks of about 0.27 s. */
#define TICK_SHIFT 28
#define TICKS(seconds) ((__u32)((seconds) * 1000000000ULL >> TICK_SHIFT) + 1)

/* Deadlines long past: of an entry that is being written, and of one that lives on in a newer
 * array. */
#define DEADLINE_BUILDING 1
#define DEADLINE_MOVED 2

enum table_kind { TABLE_TRACKED, TABLE_NAT, TABLE_KINDS };

/* The data of the program that moves the entries of one older bucket. */
struct move_request {
	__u32 kind, array, bucket;
	__u32 left; /* it sets this to the number of entries that found no room */
};

enum entry_flag {
	ENTRY_WEAK = 1 << 0, /* half-open or closed: gives way when room runs out */
	ENTRY_REPLIED = 1 << 1,
	ENTRY_ESTABLISHED = 1 << 2,
	ENTRY_CLIENT_FIN = 1 << 3,
	ENTRY_BACKEND_FIN = 1 << 4,
	ENTRY_CLIENT_RST = 1 << 5,
	ENTRY_BACKEND_RST = 1 << 6,
	ENTRY_BOTH_RSTS = ENTRY_CLIENT_RST | ENTRY_BACKEND_RST,
	ENTRY_COUNTED = 1 << 7, /* see include/connections.h */
	/* UDP counts its unanswered requests in the upper bits instead. */
	ENTRY_ONE_REQUEST = 1 << 3,
	ENTRY_REQUESTS = 0x78,
};

union entry_state {
	struct {
		__u32 deadline;
		__u32 flags : 8;
		__u32 backend : 17;
		__u32 generation : 7;
	};
	__u64 word;
};

/* The neighbour that a client's packets come from. Replies go back to it. */
union last_hop {
	struct {
		__u8 mac[6];
		__be16 vlan;
	};
	__u64 word;
};

/* What the client of a tracked TCP connection has sent. */
struct tcp_seen {
	__u32 sequence; /* of its last packet */
	union {
		__u32 last_ack;
		__u32 syn_sequence; /* while there is a `syn_backend` */
	};
	__u32 syn_backend; /* where a SYN went that may have begun another connection, or 0 */
};

struct entry {
	struct flow flow;
	union entry_state state;
	union {
		struct {
			__u32 yields_at; /* the tick from which a weak entry gives way */
			struct tcp_seen seen;
		};
		/* For NAT. */
		struct {
			/* Of TCP. In the handshake, what the client has to acknowledge; then its
			 * own next sequence number; and in TIME_WAIT, a stamp_of() its FIN. */
			__u32 ack;
			__be16 port;
			__u8 source;
			__u8 interface;
			union last_hop last_hop;
		};
	};
};
static_assert(sizeof(struct entry) == 64, "one cache line");

/* The NAT table's last buckets are an index from replies to entries. A port is only chosen if its
 * reply hashes to a free word there, so the index needs no probing. A newer array's index is a
 * whole multiple of an older one's, so two entries that had different words never meet in one. */
union bucket {
	struct {
		__u32 lock;
		__u8 pad[60];
		__u8 tags[BUCKET_WAYS]; /* eight bits of the hash; 0 if never used */
		struct entry entries[BUCKET_WAYS];
	};
	__u32 replies[REPLIES_PER_BUCKET]; /* entry number << 7 | generation */
};

INLINE bool entry_closed(__u32 flags)
{
	const __u32 both_fins = ENTRY_CLIENT_FIN | ENTRY_BACKEND_FIN;

	return flags & ENTRY_BOTH_RSTS || (flags & both_fins) == both_fins;
}
