/* What a worker counts. It alone writes its figures; the metrics page reads them all. */
#pragma once

#include <glib.h>
#include <stdatomic.h>
#include <stdint.h>

#include "gateway/command_numbers.h"
#include "slot.h"

#define GATEWAY_COUNTERS(X)                                                                        \
	X(connections, "Clients accepted")                                                         \
	X(unsupported_commands, "Commands that the gateway does not support")                      \
	X(protocol_errors, "Clients closed for a malformed request")                               \
	X(clients_cut, "Clients closed for holding too much memory")                               \
	X(clients_dropped, "Clients closed so that they reconnect, for a lost node or login")      \
	X(denied_clients, "Clients turned away by --allow or by protected mode")                   \
	X(redirects, "MOVED, ASK and TRYAGAIN replies that the gateway followed")                  \
	X(node_failures, "Connections to nodes that failed with requests waiting")                 \
	X(failed_requests, "Requests that got an error because a node could not serve them")       \
	X(missed_keys, "Keys that --miss-on-error answered with nil")                              \
	X(replica_reads, "Commands sent to replicas")                                              \
	X(replica_fallbacks, "Reads that a replica failed, and that went to the primary")          \
	X(split_transactions, "Transactions that ran as one for each slot")                        \
	X(received_bytes, "Bytes read from clients")                                               \
	X(sent_bytes, "Bytes written to clients")

typedef _Atomic uint64_t counter;

/* Bucket n counts values up to 2^n. */
enum { HISTOGRAM_BUCKETS = 64 };

struct histogram {
	counter sum, buckets[HISTOGRAM_BUCKETS];
};

struct command_stats {
	counter calls, crossslot;
	struct histogram microseconds; /* of the calls that went to a node */
};

struct stats {
#define FIELD(name, help) counter name;
	GATEWAY_COUNTERS(FIELD)
#undef FIELD
	counter node_connections, readable_replicas;
	struct histogram batch_slots, batch_nodes;
	uint32_t noted_count;
	uint16_t noted_slots[512];
	counter slot_keys[SLOT_COUNT];
	struct command_stats commands[MAX_COMMAND_NUMBERS];
};

/* With one writer, this needs no locked instruction. */
static inline void count(counter *figure, int64_t amount)
{
	atomic_store_explicit(figure, atomic_load_explicit(figure, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

static inline void observe(struct histogram *histogram, int64_t value)
{
	count(&histogram->buckets[value > 1 ? 64 - __builtin_clzll(value - 1) : 0], 1);
	count(&histogram->sum, value);
}

static inline void count_noted_slots(struct stats *stats)
{
	for (uint32_t i = 0; i < stats->noted_count; i++)
		count(&stats->slot_keys[stats->noted_slots[i]], 1);
	stats->noted_count = 0;
}

/* Slots are queued and counted in batches: the table of counts is too large for the CPU's cache,
 * and in a batch the cache misses overlap. */
static inline void note_slot(struct stats *stats, uint16_t slot)
{
	stats->noted_slots[stats->noted_count++] = slot;
	if (stats->noted_count == G_N_ELEMENTS(stats->noted_slots))
		count_noted_slots(stats);
}
