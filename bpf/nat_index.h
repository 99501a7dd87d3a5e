/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The index from a backend's packet to its NAT entry. include/table.h describes it. */
#pragma once

#include "entries.h"

enum { GENERATION_BITS = 7 };

INLINE void backend_side(struct flow *to, const struct root *root, const struct flow *flow,
			 const struct backend_slot *backend, __u32 source, __be16 port)
{
	translate_flow(to, flow, backend, source, SLOT_AT(root->nat.sources, source, SOURCE_SLOTS),
		       port);
}

/* A backend's ports are taken in turn, and each 256 have neighbouring words. So the part of the
 * index that is in use stays in the CPU's caches, and a reply waits for memory once, not twice. */
INLINE __u32 *reply_word(const struct table_place *table, const struct table_array *array,
			 const struct flow *reply)
{
	struct flow group = *reply;

	group.ports &= ~port_pair(0, bpf_htons(0xff));

	__u64 hash = table_hash(table, &group);
	__u32 word = hash + bpf_ntohs(reply->destination_port);
	union bucket *bucket = bucket_at(array, array->buckets + scale(hash, array->reply_buckets));

	return bucket ? &bucket->replies[within(word, REPLIES_PER_BUCKET)] : nullptr;
}

/* How the reply index names an entry that is being written to the newest array. */
INLINE __u32 name_entry(const struct table_place *table, __u64 hash, __u32 way,
			union entry_state *state)
{
	__u32 number = scale(hash, newest(table)->buckets) * BUCKET_WAYS + way;

	/* The first entry's first name would read as a free word. */
	if (!number && !state->generation)
		state->generation++;
	return number << GENERATION_BITS | state->generation;
}

/* The entry that a word of the reply index names, unless it has been reused since. */
INLINE struct entry *named_entry(const struct table_array *array, __u32 name,
				 union entry_state *state)
{
	union bucket *bucket = bucket_at(array, (name >> GENERATION_BITS) / BUCKET_WAYS);

	if (!bucket)
		return nullptr;

	struct entry *entry = entry_at(bucket, name >> GENERATION_BITS);

	*state = state_of(entry);
	return state->generation == (name & ((1 << GENERATION_BITS) - 1)) ? entry : nullptr;
}

INLINE struct entry *find_reply_in(const struct root *root, const struct table_array *array,
				   const struct flow *reply, __u32 now, struct flow *client,
				   union entry_state *state)
{
	const __u32 *word = reply_word(&root->nat.table, array, reply);
	__u32 name = word ? READ_ONCE(*word) : 0;
	struct entry *entry = name ? named_entry(array, name, state) : nullptr;
	struct flow request;

	if (!entry || state->deadline <= now)
		return nullptr;
	*client = entry->flow;
	backend_side(&request, root, client, backend_at(root, state->backend), entry->source,
		     entry->port);
	return address_equal_as(&request.source, &reply->destination, reply->ipv6) &&
			       address_equal_as(&request.destination, &reply->source,
						reply->ipv6) &&
			       request.ports ==
				       port_pair(reply->destination_port, reply->source_port) &&
			       request.protocol == reply->protocol && request.ipv6 == reply->ipv6 &&
			       is_same_entry(entry, *state)
		       ? entry
		       : nullptr;
}

/* The older array that has the reply's entry, or 0. `client` is scratch space. */
GLOBAL_FUNC int older_array_with_reply(const struct root *root, const struct flow *reply, __u32 now,
				       struct flow *client)
{
	union entry_state state;

	if (!root || !reply || !client)
		return 0;
	EACH_OLDER_ARRAY(i, &root->nat.table)
		if (find_reply_in(root, &root->nat.table.arrays[i], reply, now, client, &state))
			return (int)i;
	return 0;
}

/* Finds the entry of a backend's packet, and sets `client` to the flow as the client sent it. */
INLINE struct entry *find_reply(const struct root *root, const struct flow *reply, __u32 now,
				struct flow *client, union entry_state *state)
{
	const struct table_place *table = &root->nat.table;

	if (is_resizing(table)) {
		__u32 older = older_array_with_reply(root, reply, now, client);
		struct entry *entry = older ? find_reply_in(root, array_at(table, older), reply,
							    now, client, state)
					    : nullptr;

		if (entry)
			return entry;
	}
	return find_reply_in(root, newest(table), reply, now, client, state);
}
