/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Which sources a service admits. include/filter.h describes the trie. */
#pragma once

#include "pick.h"

/* The entry for the source in the node at that index. */
INLINE __u32 node_entry(const struct root *root, const struct filter *filter,
			const struct filter_node *node, __u32 index, struct address source,
			bool ipv6)
{
	__u64 half = ipv6 && !node->half ? source.halves[0] : source.halves[1];
	__u64 slot = (bpf_be64_to_cpu(half) >> node->shift) - node->first;

	if (slot >= node->count)
		return node->outside;
	return word_at(root, &filter->place, index + FILTER_NODE_WORDS + slot, false);
}

INLINE __u32 next_entry(const struct root *root, const struct filter *filter, __u32 index,
			struct address source, bool ipv6)
{
	const struct filter_node *node = (const void *)words_at(root, &filter->place, index, false);

	return node ? node_entry(root, filter, node, index, source, ipv6) : FILTER_UNLISTED;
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
	if (!(rule->flags & RULE_RESTRICTED))
		return DROP_NONE;
	return reason_for(
		descend(root, &rule->filter, 0, flow->source.halves[0], flow->source.halves[1]));
}

/* The same for the fast path, with the first two nodes inline. The rule must be restricted. */
INLINE enum drop_reason check_source_inline(const struct root *root, const struct rule *rule,
					    struct address source, bool ipv6)
{
	const struct filter *filter = &rule->filter;
	__u32 entry = node_entry(root, filter, &filter->top, 0, source, ipv6);

	if (filter_is_node(entry))
		entry = next_entry(root, filter, entry, source, ipv6);
	if (unlikely(filter_is_node(entry)))
		entry = descend(root, filter, entry, source.halves[0], source.halves[1]);
	return reason_for(entry);
}
