/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What the programs count. Status, metrics and traces all take their words from this list. */
#pragma once

#include "root.h"

#define DROP_REASONS(X)                                                                            \
	X(TRUNCATED, "truncated", "the packet is shorter than its headers say")                    \
	X(MALFORMED, "malformed", "a header is invalid")                                           \
	X(NOT_ALLOWED, "not_allowed", "the source is not in `allow`")                              \
	X(TTL_EXPIRED, "ttl_expired", "the TTL ran out; is there a loop?")                         \
	X(TOO_BIG, "too_big", "the packet does not fit the next link or its tunnel")               \
	X(MERGED, "merged", "an offload merged packets, and they cannot be cut up; turn off LRO")  \
	X(NO_BACKEND, "no_backend", "all backends are down, or none owns that slot")               \
	X(NO_NEXT_HOP, "no_next_hop", "there is no route or neighbour to send it to")              \
	X(EARLY_FRAGMENT, "early_fragment",                                                        \
	  "the fragment overtook the first one, which has the ports")                              \
	X(TRACKING_FULL, "tracking_full",                                                          \
	  "no room to track a new connection; raise `tracked_flows`")                              \
	X(NAT_FULL, "nat_full", "no room for a new flow; raise `nat: flows`")                      \
	X(NAT_NO_PORT, "nat_no_port", "no free port towards the backend; add `nat: sources`")      \
	X(NAT_NO_FLOW, "nat_no_flow", "the packet belongs to no known flow")                       \
	X(SLOT_MOVED, "slot_moved", "the connection's slot has another owner now")                 \
	X(KEYS_SPLIT, "keys_split", "the request's keys belong to different servers")              \
	X(BAD_REQUEST, "bad_request", "the memcached request cannot be steered")                   \
	X(NO_HEADROOM, "no_headroom", "the driver left no room to add headers")                    \
	X(SEND_FAILED, "send_failed", "the kernel could not send it; is the link full or down?")   \
	X(DENIED, "denied", "the source is in `deny`")                                             \
	X(RATE_LIMITED, "rate_limited", "the source opens connections faster than `rate_limit`")   \
	X(BACKENDS_FULL, "backends_full", "every backend is at its `max_connections`")             \
	X(KILLED, "killed", "the connection was ended by `on_down: reset` or `flows --kill`")

#define EVENTS(X)                                                                                  \
	X(TRACKED, "flows_tracked", "flows remembered on moving arcs")                             \
	X(UNTRACKED, "flows_untracked", "packets on moving arcs that found no room in the table")  \
	X(NAT_OPENED, "nat_flows_opened", "NAT flows opened")                                      \
	X(EVICTED, "weak_flows_evicted", "half-open or closed flows that gave way to new ones")    \
	X(ANSWERED, "packets_answered", "pings, resets and errors that the balancer sent itself")  \
	X(FRAGMENTED, "packets_fragmented",                                                        \
	  "IPv4 packets that the controller cut to fit a tunnel")                                  \
	X(CHECKSUMMED, "checksums_finished", "packets that arrived with an unfinished checksum")   \
	X(SENT_BY_TC, "packets_sent_by_tc",                                                        \
	  "packets that XDP left to the slower tc program to send")                                \
	X(UNKNOWN_SERVER, "quic_ids_unknown", "QUIC packets whose connection ID named no backend") \
	X(REBOUND, "quic_flows_rebound", "new flows of QUIC connections that NAT remembered")

#define DROP_ENUM(id, name, meaning) DROP_##id,
#define EVENT_ENUM(id, name, meaning) EVENT_##id,
enum drop_reason { DROP_NONE, DROP_REASONS(DROP_ENUM) DROP_COUNT };
enum event_kind { EVENTS(EVENT_ENUM) EVENT_COUNT };

#define COUNTER_SLOTS 32
static_assert(DROP_COUNT <= COUNTER_SLOTS && EVENT_COUNT <= COUNTER_SLOTS, "room for each");

/* Bytes are those of the IP packet, as it arrived. */
struct traffic {
	__u64 packets, bytes;
};

struct service_traffic {
	struct traffic requests, replies;
};

/* Each CPU counts traffic by service and by backend. The counters of the lowest numbers are part
 * of struct cpu. Other services count in pages, as do all backends once there are more. Pages are
 * allocated as numbers come into use, and cost a packet one more lookup. A total is the sum of
 * both. */
#define INLINE_SERVICES 128
#define INLINE_BACKENDS 1024
#define PAGE_COUNTERS 8192

enum direction { REQUESTS, REPLIES };

struct counter_page {
	struct traffic counters[PAGE_COUNTERS];
};

/* These number the counters through all pages. */
#define SERVICE_COUNTER(service, direction) (2 * (service) + (direction))
#define BACKEND_COUNTER(backend) (2 * SERVICE_SLOTS + (backend))
/* Of the flows that a backend has been given. Two backends share each; see opened_in(). */
#define OPENED_COUNTER(backend) (BACKEND_COUNTER(BACKEND_SLOTS) + (backend) / 2)
#define COUNTER_PAGES (OPENED_COUNTER(BACKEND_SLOTS) / PAGE_COUNTERS)

INLINE __u64 *opened_in(struct traffic *counter, __u32 backend)
{
	return (__u64 *)counter + backend % 2;
}

/* Sampled RESP requests, by pool and slot. */
struct hot_key {
	__u64 pool;
	__u64 slot;
};

#define KEY_MOST 250

struct hot_slot {
	__u64 requests; /* estimated */
	__u32 key_size;
	__u8 key[KEY_MOST + 2];
};
