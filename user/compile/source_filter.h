/* Compiles `allow` and `deny` into the trie that include/filter.h describes. */
#pragma once

#include "base/prefix_list.h"
#include "compile/packed_ring.h"

/* It never changes, and is shared by reference count. */
struct source_filter {
	struct blob trie, summary; /* the latter may be empty */
	struct filter_node top;	   /* as in struct filter */
};

/* For the prefixes of one family. With an empty `allow`, all that is not denied is admitted. */
struct source_filter *source_filter_new(const struct prefix_list *allow,
					const struct prefix_list *deny, bool ipv6);
struct source_filter *source_filter_ref(struct source_filter *filter);
void source_filter_unref(struct source_filter *filter);
