/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Moves entries to the newest array of a flow table, while packets go on using them. The controller
 * runs this program. It is not done in user space, which could be preempted with a bucket locked.
 */
#pragma once

#include "nat_ports.h"

struct move {
	struct port_search search;
	struct vacancy vacancy;
	__u64 hash;
	__u32 now, nat;
};

/* Makes the newest array's reply index name the copy. */
GLOBAL_FUNC int index_copy(const struct root *root, const struct entry *original,
			   struct port_search *search)
{
	if (!root || !original || !search)
		return false;

	struct flow request;

	backend_side(&request, root, &original->flow, backend_at(root, state_of(original).backend),
		     original->source, original->port);
	flow_reverse(&search->reply, &request);
	return free_reply_word(&root->nat.table, search) &&
	       take_reply_word(&root->nat.table, search);
}

/* Packets use the original until it ends, and each that changes it makes us copy it again. Returns
 * whether the copy is the one that lives. */
INLINE bool hand_over(struct entry *original, struct entry *copy, __u32 generation, __u32 now)
{
	for (int i = 0; i < 8; i++) {
		union entry_state state = state_of(original), copied = state, moved = state;

		if (state.deadline <= now)
			break;
		copy->ack = original->ack;
		copy->port = original->port;
		copy->source = original->source;
		copy->interface = original->interface;
		copy->last_hop = original->last_hop;
		copied.generation = generation;
		__sync_lock_test_and_set(&copy->state.word, copied.word);
		moved.deadline = DEADLINE_MOVED;
		if (swap_state(original, state, moved))
			return true;
	}
	return false;
}

INLINE const struct table_place *table_of(const struct root *root, bool nat)
{
	return nat ? &root->nat.table : &root->tracked;
}

/* Into a locked bucket. It takes only a free way, and pushes no flow out. */
GLOBAL_FUNC int move_into(const struct root *root, union bucket *bucket, struct entry *original,
			  struct move *move)
{
	if (!root || !bucket || !original || !move)
		return false;

	/* Two CPUs can each have entered the flow as the newest array went live. */
	int way = scan_bucket(bucket, &original->flow, move->hash, move->now);

	if (way != NO_WAY && !end_entry(entry_at(bucket, way), state_of(entry_at(bucket, way))))
		return false;
	move->vacancy = (struct vacancy){ .hash = move->hash, .now = move->now, .yields_at = 1 };
	way = claim_way(bucket, &original->flow, &move->vacancy);
	if (way == NO_WAY)
		return false;

	struct entry *copy = entry_at(bucket, way);
	union entry_state state = move->vacancy.state;

	move->search = (struct port_search){
		.name = name_entry(table_of(root, move->nat), move->hash, way, &state),
		.now = move->now,
	};
	if ((!move->nat || index_copy(root, original, &move->search)) &&
	    hand_over(original, copy, state.generation, move->now))
		return true;
	state.deadline = 0;
	__sync_lock_test_and_set(&copy->state.word, state.word);
	return false;
}

/* Returns whether the entry is still live where it was. */
GLOBAL_FUNC int move_entry(const struct root *root, struct entry *original, struct move *move)
{
	if (!root || !original || !move || state_of(original).deadline <= move->now)
		return false;

	const struct table_place *table = table_of(root, move->nat);

	move->hash = table_hash(table, &original->flow);

	union bucket *bucket = bucket_for(newest(table), move->hash);

	if (!bucket || !lock_bucket(bucket))
		return true;

	bool moved = move_into(root, bucket, original, move);

	unlock_bucket(bucket);
	return !moved;
}

/* Its data is a struct move_request. */
SEC("xdp")
int ringlb_move(struct xdp_md *context)
{
	const struct root *root = inner_element(&roots, 0, 0);
	struct move_request *request = header_at(struct move_request, frame_of(context), 0);

	if (!root || !request)
		return XDP_ABORTED;

	struct move move = { .now = read_clock(), .nat = request->kind == TABLE_NAT };
	union bucket *bucket =
		bucket_at(array_at(table_of(root, move.nat), request->array), request->bucket);
	__u32 left = 0;

	if (!bucket)
		return XDP_ABORTED;
	for (int way = 0; way < BUCKET_WAYS; way++)
		left += move_entry(root, &bucket->entries[way], &move);

	/* Newer verifiers forget packet pointers at calls. */
	return bpf_xdp_store_bytes(context, __builtin_offsetof(struct move_request, left), &left,
				   sizeof(left))
		       ? XDP_ABORTED
		       : XDP_PASS;
}
