/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What flows (track.h) and clients (clients.h) are remembered by: a stamp in the array of activity,
 * or an entry in the table of tracked flows. */
#pragma once

#include "entries.h"

/* After a FIN the client may still be waiting for an answer. */
#define HALF_CLOSED_GRACE TICKS(60)

INLINE __u32 old_owner(const struct packet *packet)
{
	return packet->motion & ~MOTION_CONSULT;
}

/* Writing only when the stamp changes lets CPUs share the cache line. */
INLINE void set_stamp(__u16 *stamp, __u32 now)
{
	if (unlikely(*stamp != activity_stamp(now)))
		*stamp = activity_stamp(now);
}

INLINE void note_activity(__u32 cell, __u32 now)
{
	struct activity *array = inner_element(&activity, 0, 0);

	if (array)
		set_stamp(&array->cells[within(cell, ACTIVITY_CELLS)], now);
}

GLOBAL_FUNC int was_active(__u32 cell, __u32 now, __u32 timeout)
{
	const struct activity *array = inner_element(&activity, 0, 0);

	return !array || stamp_is_within(array->cells[within(cell, ACTIVITY_CELLS)], now, timeout);
}

/* The work in hand. It lives in the CPU's scratch space, since the stack has no room left here. */
struct tracking {
	struct vacancy vacancy;
	struct flow key;
	__u64 hash;
	__u32 now;
	__u32 sequence, ack; /* of a TCP packet */
	/* The rest describes a new entry. */
	__u32 backend, flags, deadline, yields_at;
	__u32 evicts_until; /* it may replace an entry that gives way by this tick */
};

INLINE struct tracking *tracking_of(struct cpu *cpu)
{
	return (void *)cpu->scratch;
}

/* A search for the closed connection that would give way first. */
struct closed_search {
	__u32 count, way, yields_at;
};

GLOBAL_FUNC int consider_closed(union bucket *bucket, struct closed_search *search, __u32 way)
{
	if (!bucket || !search)
		return 0;

	const struct entry *entry = entry_at(bucket, way);
	__u32 over = entry->flow.protocol == IPPROTO_UDP ? ENTRY_WEAK
							 : ENTRY_CLIENT_FIN | ENTRY_CLIENT_RST;

	if (!(state_of(entry).flags & over))
		return 0;
	search->count++;
	if (entry->yields_at < search->yields_at) {
		search->way = way;
		search->yields_at = entry->yields_at;
	}
	return 0;
}

/* From the client's packets alone, most closed connections look like one that still waits for its
 * answer. Where they crowd a bucket, the oldest loses the rest of its grace. Where they are few, a
 * flood has filled the bucket, and must not push them out. A UDP flow of a single packet counts as
 * closed in the same way. */
GLOBAL_FUNC int hurry_closed(union bucket *bucket, __u32 now)
{
	struct closed_search search = { .yields_at = NEVER };

	if (!bucket)
		return false;
	for (__u32 way = 0; way < BUCKET_WAYS; way++)
		consider_closed(bucket, &search, way);
	if (search.count < BUCKET_WAYS / 4)
		return false;
	entry_at(bucket, search.way)->yields_at = now;
	return true;
}

INLINE int claim_until(union bucket *bucket, struct tracking *work, __u32 tick)
{
	work->vacancy =
		(struct vacancy){ .hash = work->hash, .now = work->now, .yields_at = tick + 1 };
	return claim_way(bucket, &work->key, &work->vacancy);
}

INLINE int find_room(union bucket *bucket, struct tracking *work)
{
	int way = claim_until(bucket, work, work->now);

	return way == NO_WAY && (hurry_closed(bucket, work->now) || work->evicts_until > work->now)
		       ? claim_until(bucket, work, work->evicts_until)
		       : way;
}

/* Makes the entry that tracking_of() describes. If another CPU has just made it, this sets
 * `backend` to what that one chose. Returns false if there is no room. */
GLOBAL_FUNC int remember(const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return false;

	struct tracking *work = tracking_of(cpu);
	union bucket *bucket = bucket_for(newest(&root->tracked), work->hash);

	if (!bucket || !lock_bucket(bucket))
		return false;

	int way = scan_bucket(bucket, &work->key, work->hash, work->now);

	if (way != NO_WAY) {
		work->backend = state_of(entry_at(bucket, way)).backend;
	} else if ((way = find_room(bucket, work)) != NO_WAY) {
		struct entry *entry = entry_at(bucket, way);
		union entry_state state = work->vacancy.state;

		state.deadline = work->deadline;
		state.flags = work->flags;
		state.backend = work->backend;
		entry->yields_at = work->yields_at;
		entry->seen = (struct tcp_seen){ work->sequence, .last_ack = work->ack };
		swap_state(entry, work->vacancy.state, state);
		count_new_flow(&root->tracked, &cpu->events[EVENT_TRACKED]);
		cpu->events[EVENT_EVICTED] += work->vacancy.yields_at != 0;
	}
	unlock_bucket(bucket);
	return way != NO_WAY;
}
