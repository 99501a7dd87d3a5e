/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Which sources a service admits. include/filter.h describes the trie. */
#pragma once

#include "pick.h"

/* It is past the node's count if the source is in none of its slots. */
INLINE __u64 slot_in(const struct filter_node *node, struct address source, bool ipv6)
{
	__u64 half = ipv6 && !node->half ? source.halves[0] : source.halves[1];

	return (bpf_be64_to_cpu(half) >> node->shift) - node->first;
}

/* The source's entry in the node at that index. */
INLINE __u32 next_entry(const struct root *root, const struct filter *filter, __u32 index,
			struct address source, bool ipv6)
{
	const struct filter_node *node = (const void *)words_at(root, &filter->trie, index);

	if (!node)
		return FILTER_UNLISTED;

	__u64 slot = slot_in(node, source, ipv6);

	return slot < node->count ? word_at(root, &filter->trie, index + FILTER_NODE_WORDS + slot)
				  : node->outside;
}

/* The verdict, from the node at that index on. The address comes by value, since a pointer would
 * force the fast path's packet into memory. */
GLOBAL_FUNC int descend(const struct root *root, const struct filter *filter, __u32 index,
			__u64 high, __u64 low)
{
	for (int i = 0; root && filter && i < FILTER_DEPTH; i++) {
		index = next_entry(root, filter, index, (struct address){ .halves = { high, low } },
				   true);
		if (!filter_is_node(index))
			return (int)index;
	}
	return FILTER_UNLISTED;
}

INLINE enum drop_reason reason_for(enum filter_verdict verdict)
{
	if (likely(verdict == FILTER_ADMITTED))
		return DROP_NONE;
	return verdict == FILTER_DENIED ? DROP_DENIED : DROP_NOT_ALLOWED;
}

/* Returns why the source is refused, if it is. */
INLINE enum drop_reason check_source(const struct root *root, const struct rule *rule,
				     const struct flow *flow)
{
	if (!(rule->inspects & INSPECT_SOURCE))
		return DROP_NONE;
	return reason_for(
		descend(root, &rule->filter, 0, flow->source.halves[0], flow->source.halves[1]));
}

/* The same for the fast path, which reads the summary, or else the first two nodes, inline. */
INLINE enum drop_reason check_source_inline(const struct root *root, const struct filter *filter,
					    struct address source, bool ipv6)
{
	__u64 slot = slot_in(&filter->top, source, ipv6);
	__u32 entry = 0;

	if (slot >= filter->top.count)
		return reason_for(filter->top.outside);
	if (filter->summary.bits) {
		if (likely(word_at(root, &filter->summary, slot / 32) >> slot % 32 & 1))
			return DROP_NONE;
	} else {
		entry = word_at(root, &filter->trie, FILTER_NODE_WORDS + slot);
		if (filter_is_node(entry))
			entry = next_entry(root, filter, entry, source, ipv6);
		if (likely(!filter_is_node(entry)))
			return reason_for(entry);
	}
	return reason_for(descend(root, filter, entry, source.halves[0], source.halves[1]));
}
