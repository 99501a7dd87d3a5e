/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* From a position to its owner. include/search.h describes the rings. */
#pragma once

#include "match.h"

/* At least SEARCH_WINDOW words from that index on. */
INLINE const __u32 *words_at(const struct root *root, const struct place *place, __u32 index)
{
	index += place->offset;
	if (!place->arena) {
		const __u32 *words = SLOT_AT(root->near, index, NEAR_WORDS);

		__builtin_assume(words);
		return words;
	}

	const struct chunk *chunk = inner_element(&arenas, place->arena, index / CHUNK_WORDS);

	return chunk ? &chunk->words[within(index, CHUNK_WORDS)] : nullptr;
}

INLINE __u32 word_at(const struct root *root, const struct place *place, __u32 index)
{
	const __u32 *word = words_at(root, place, index);

	return word ? *word : 0;
}

GLOBAL_FUNC int far_word(const struct root *root, const struct place *place, __u32 index)
{
	return root && place ? (int)word_at(root, place, index) : 0;
}

/* Searches a bucket of any size. Returns the point. */
GLOBAL_FUNC int search_crowded(const struct root *root, const struct place *points, __u32 first,
			       __u32 last, __u32 target)
{
	return far_word(root, points,
			LAST_NOT_ABOVE(first, last - first + 1, 28, i,
				       below((__u32)far_word(root, points, i), target + 1ULL)));
}

INLINE __u32 search_ring(const struct root *root, const struct ring_place *ring, __u32 position)
{
	__u32 bits = ring->points.bits, target = search_target(position, bits), point;
	const __u32 *index = words_at(root, &ring->points, search_bucket(position, bits));

	if (!index)
		return NO_BACKEND;

	__u32 first = index[0], last = index[1];

	if (likely(last - first < SEARCH_WINDOW)) {
		const __u32 *window = words_at(root, &ring->points, first);

		if (!window)
			return NO_BACKEND;
		point = search_window(window, last - first, target);
	} else {
		point = search_crowded(root, &ring->points, first, last, target);
	}
	return word_at(root, &ring->owners, search_owner(point, bits));
}

GLOBAL_FUNC int ring_owner(const struct root *root, const struct ring_place *ring, __u32 position)
{
	return root && ring ? (int)search_ring(root, ring, position) : NO_BACKEND;
}

INLINE bool has_ring(const struct ring_place *ring)
{
	return ring->points.bits;
}

INLINE __u32 slot_owner(const struct root *root, const struct rule *rule, __u32 slot)
{
	return word_at(root, &rule->ring.owners, slot);
}

INLINE __u32 slot_of_port(const struct rule *rule, const struct flow *flow)
{
	return bpf_ntohs(flow->destination_port) - rule->port;
}

/* Sets the packet's position, owner and motion, and its backend to the owner. */
GLOBAL_FUNC int pick(const struct root *root, struct packet *packet)
{
	if (!root || !packet)
		return 0;

	const struct rule *rule = rule_at(root, packet->rule);

	if (rule->steer == STEER_SLOT) {
		packet->choice = CHOICE_SLOT;
		packet->position = slot_of_port(rule, &packet->flow);
		packet->owner = slot_owner(root, rule, packet->position);
	} else {
		packet->choice = CHOICE_RING;
		packet->position = flow_position(&packet->flow, packet->flow.ipv6,
						 rule->steer == STEER_CLIENT);
		packet->owner = ring_owner(root, &rule->ring, packet->position);
		if (has_ring(&rule->motion))
			packet->motion = ring_owner(root, &rule->motion, packet->position);
	}
	packet->backend = packet->owner;
	return 0;
}
