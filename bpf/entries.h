/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Finding, changing and making the entries of a flow table. include/table.h describes it. */
#pragma once

#include "bytes.h"
#include "connections.h"
#include "nat_entry.h"
#include "wire.h"

enum { NO_WAY = -1, LOCK_TRIES = 1024 };

/* The seed is secret, so nobody can aim flows at one bucket. */
INLINE __u64 table_hash(const struct table_place *table, const struct flow *flow)
{
	return flow_hash(flow, flow->ipv6, table->seed + ((__u64)flow->via << 8));
}

INLINE __u32 scale(__u64 hash, __u32 size)
{
	return (hash >> 32) * size >> 32;
}

INLINE union bucket *bucket_at(const struct table_array *array, __u32 bucket)
{
	return inner_element(&tables, array->slot, bucket);
}

INLINE union bucket *bucket_for(const struct table_array *array, __u64 hash)
{
	return bucket_at(array, scale(hash, array->buckets));
}

/* The array that takes new flows. */
INLINE const struct table_array *newest(const struct table_place *table)
{
	return &table->arrays[0];
}

INLINE bool is_resizing(const struct table_place *table)
{
	return unlikely(table->array_count > 1);
}

/* Visits the arrays that are being emptied, in any order. */
#define EACH_OLDER_ARRAY(index, table)                                                             \
	for (__u32 index = 1; index < TABLE_ARRAYS && index < (table)->array_count; index++)

INLINE const struct table_array *array_at(const struct table_place *table, __u64 index)
{
	opaque(index);
	return &table->arrays[index < TABLE_ARRAYS ? index : 0];
}

INLINE struct entry *entry_at(union bucket *bucket, __u32 way)
{
	return &bucket->entries[within(way, BUCKET_WAYS)];
}

INLINE __u8 tag_of(__u32 hash)
{
	return hash >> 8 | 1;
}

INLINE union entry_state state_of(const struct entry *entry)
{
	union entry_state state = { .word = READ_ONCE(entry->state.word) };

	read_barrier();
	return state;
}

/* Whether all that was read since `state` belongs to one flow. */
INLINE bool is_same_entry(const struct entry *entry, union entry_state state)
{
	read_barrier();
	return (union entry_state){ .word = READ_ONCE(entry->state.word) }.generation ==
	       state.generation;
}

/* Returns the backend's count before the change. */
INLINE __s32 count_connection(__u32 backend, __s32 change)
{
	struct shared *state = element(&shared, 0);

	return state ? __sync_fetch_and_add(&state->connections[within(backend, BACKEND_SLOTS)],
					    change)
		     : 0;
}

GLOBAL_FUNC int swap_counted_state(struct entry *entry, __u64 from, __u64 to)
{
	if (!entry)
		return false;

	union entry_state next = uncounted_if_over(entry, (union entry_state){ .word = to });

	if (__sync_val_compare_and_swap(&entry->state.word, from, next.word) != from)
		return false;
	if (!(next.flags & ENTRY_COUNTED))
		count_connection((union entry_state){ .word = from }.backend, -1);
	return true;
}

INLINE bool swap_state(struct entry *entry, union entry_state from, union entry_state to)
{
	if (unlikely(from.flags & ENTRY_COUNTED))
		return swap_counted_state(entry, from.word, to.word);
	return __sync_val_compare_and_swap(&entry->state.word, from.word, to.word) == from.word;
}

INLINE bool end_entry(struct entry *entry, union entry_state state)
{
	union entry_state ended = state;

	ended.deadline = 0;
	return swap_state(entry, state, ended);
}

INLINE bool holds(const struct entry *entry, union entry_state state, const struct flow *flow,
		  __u32 now)
{
	return state.deadline > now && flow_equal(&entry->flow, flow);
}

/* Tries those of eight ways that `found` flags. */
GLOBAL_FUNC int scan_group(union bucket *bucket, const struct flow *flow, __u32 now, __u32 first,
			   __u64 found)
{
	for (int i = 0; bucket && flow && found && i < 8; i++, found &= found - 1) {
		__u32 way = first + first_flagged(found);
		const struct entry *entry = entry_at(bucket, way);

		if (holds(entry, state_of(entry), flow, now))
			return (int)way;
	}
	return NO_WAY;
}

/* Compares eight tags at a time, and reads only the entries whose tag is right. */
GLOBAL_FUNC int scan_bucket(union bucket *bucket, const struct flow *flow, __u32 hash, __u32 now)
{
	if (!bucket || !flow)
		return NO_WAY;
	for (__u32 i = 0; i < BUCKET_WAYS / 8; i++) {
		__u32 group = within(hash / 8 + i, BUCKET_WAYS / 8);
		__u64 found = has_byte(((const __u64 *)bucket->tags)[group], tag_of(hash));

		if (found) {
			int way = scan_group(bucket, flow, now, 8 * group, found);

			if (way != NO_WAY)
				return way;
		}
	}
	return NO_WAY;
}

INLINE struct entry *find_in_bucket(union bucket *bucket, const struct flow *flow, __u64 hash,
				    __u32 now, union entry_state *state)
{
	int way = scan_bucket(bucket, flow, hash, now);

	if (way == NO_WAY)
		return nullptr;

	struct entry *entry = entry_at(bucket, way);

	*state = state_of(entry);
	return holds(entry, *state, flow, now) ? entry : nullptr;
}

/* An entry is usually in the way that its hash names, which saves reading the tags. */
INLINE struct entry *find_in_array(const struct table_array *array, const struct flow *flow,
				   __u64 hash, __u32 now, union entry_state *state)
{
	union bucket *bucket = bucket_for(array, hash);

	if (!bucket)
		return nullptr;

	struct entry *entry = entry_at(bucket, hash);

	*state = state_of(entry);
	return likely(holds(entry, *state, flow, now))
		       ? entry
		       : find_in_bucket(bucket, flow, hash, now, state);
}

/* The older array that has the flow, or 0. */
GLOBAL_FUNC int older_array_with(const struct table_place *table, const struct flow *flow,
				 __u64 hash, __u32 now)
{
	if (!table)
		return 0;
	EACH_OLDER_ARRAY(i, table)
		if (scan_bucket(bucket_for(&table->arrays[i], hash), flow, hash, now) != NO_WAY)
			return (int)i;
	return 0;
}

INLINE struct entry *find_entry(const struct table_place *table, const struct flow *flow,
				__u64 hash, __u32 now, union entry_state *state)
{
	if (is_resizing(table)) {
		__u32 older = older_array_with(table, flow, hash, now);
		struct entry *entry =
			older ? find_in_array(array_at(table, older), flow, hash, now, state)
			      : nullptr;

		if (entry)
			return entry;
	}
	return find_in_array(newest(table), flow, hash, now, state);
}

/* Counts a new flow. While the table may still grow, every 64th wakes the controller. */
INLINE void count_new_flow(const struct table_place *table, __u64 *counter)
{
	if (unlikely(++*counter % 64 == 0) && newest(table)->flows < table->limit)
		bpf_ringbuf_output(&new_flows, counter, sizeof(*counter), 0);
}

/* Writers of new entries take this, so that two CPUs cannot both enter one flow. */
GLOBAL_FUNC int lock_bucket(union bucket *bucket)
{
	for (int i = 0; bucket && i < LOCK_TRIES; i++)
		if (!__sync_val_compare_and_swap(&bucket->lock, 0, 1))
			return true;
	return false;
}

INLINE void unlock_bucket(union bucket *bucket)
{
	__sync_lock_test_and_set(&bucket->lock, 0);
}

#define NEVER 0xffffffffU
#define HANDSHAKE_GRACE TICKS(4) /* a handshake that takes longer has stalled */

/* The tick from which the entry may be replaced, or under NAT its rank; 0 if it has ended. */
INLINE __u32 yields_at(const struct entry *entry, union entry_state state, bool nat, __u32 now)
{
	if (nat)
		return nat_rank(entry, state, now);
	if (state.deadline <= now)
		return state.deadline == DEADLINE_BUILDING ? NEVER : 0;
	if (!(state.flags & ENTRY_WEAK))
		return NEVER;
	return entry->yields_at;
}

/* A search for room. It lives in memory, where the verifier does not follow its values. */
struct vacancy {
	union entry_state state;
	__u32 hash, now;
	__u32 nat;
	__u32 way, yields_at; /* the best so far; `yields_at` starts as the latest that will do,
				 plus one */
	__u32 pad;
};

GLOBAL_FUNC int consider_way(union bucket *bucket, struct vacancy *best, __u32 way)
{
	if (!bucket || !best)
		return true;

	const struct entry *entry = entry_at(bucket, way);
	union entry_state state = state_of(entry);
	__u32 tick = yields_at(entry, state, best->nat, best->now);

	if (tick < best->yields_at) {
		best->state = state;
		best->way = way;
		best->yields_at = tick;
	}
	return !tick;
}

/* Sends the controller a copy of a NAT entry that it has to act on. */
INLINE void notify_controller(const struct entry *entry, union entry_state state)
{
	struct entry *copy = bpf_ringbuf_reserve(&nat_notices, sizeof(*copy), 0);

	if (!copy)
		return;
	*copy = *entry;
	copy->state = state;
	bpf_ringbuf_submit(copy, 0);
}

/* In a locked bucket, takes a free way or else that of the weak entry that gives way first, and
 * writes the flow there. The entry is not live yet. */
GLOBAL_FUNC int claim_way(union bucket *bucket, const struct flow *flow, struct vacancy *best)
{
	if (!bucket || !flow || !best)
		return NO_WAY;
	best->way = NO_WAY;
	for (__u32 i = 0; i < BUCKET_WAYS; i++) {
		__u32 way = within(best->hash + i, BUCKET_WAYS);

		if (consider_way(bucket, best, way))
			break;
	}
	if (best->way == (__u32)NO_WAY)
		return NO_WAY;

	struct entry *entry = entry_at(bucket, best->way);
	union entry_state building = { .deadline = DEADLINE_BUILDING,
				       .generation = best->state.generation + 1 };

	if (!swap_state(entry, best->state, building))
		return NO_WAY;
	if (best->nat && unlikely(owes_resets(entry, best->state)))
		notify_controller(entry, best->state);
	best->state = building;
	entry->flow = *flow;
	bucket->tags[within(best->way, BUCKET_WAYS)] = tag_of(best->hash);
	return (int)best->way;
}
