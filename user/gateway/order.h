/* When a client's command must wait for its earlier ones.
 *
 * While a slot migrates, a node may turn away a command with several keys, and yet run a later one
 * that names one of them. Sending the first again would then swap the two. Such a multi-key command
 * is therefore never overtaken in its slot, unless both only read. */
#pragma once

#include "gateway/request.h"

static inline bool filter_has(const struct slot_filter *filter, uint16_t slot)
{
	return filter->bits[slot / 64 % G_N_ELEMENTS(filter->bits)] >> slot % 64 & 1;
}

static inline bool order_conflicts(const struct client *client, uint16_t slot, bool writes)
{
	return client->has_multi_key && (filter_has(&client->multi_key_writes, slot) ||
					 (writes && filter_has(&client->multi_key_reads, slot)));
}

static inline void order_note_multi_key(struct client *client, uint16_t slot, bool writes)
{
	struct slot_filter *filter = writes ? &client->multi_key_writes : &client->multi_key_reads;

	if (!client->has_multi_key)
		client->multi_key_reads = client->multi_key_writes = (struct slot_filter){ 0 };
	client->has_multi_key = true;
	filter->bits[slot / 64 % G_N_ELEMENTS(filter->bits)] |= 1ULL << slot % 64;
}

/* For a command that runs with no other of its client's in flight. False if it has to wait. */
static inline bool order_take_turn(struct client *client)
{
	client->held = true;
	return !client->first;
}

/* A client's requests in flight all go in one lane, since only one upstream keeps them in order.
 * False if the command has to wait. */
static inline bool order_take_lane(struct client *client, enum lane lane)
{
	if (client->first && client->lane != lane)
		return false;
	client->lane = lane;
	return true;
}

/* A node may close a connection that sends more than this at once, since its limits can be set as
 * low. Such a request goes alone, where it can neither cut off nor hold up anyone else. */
enum { LARGEST_SHARED_REQUEST = 1 << 20 };
