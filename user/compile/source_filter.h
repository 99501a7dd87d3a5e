/* Compiles `allow` and `deny` into the trie that include/filter.h describes. */
#pragma once

#include "base/prefix_list.h"
#include "compile/packed_ring.h"

/* The trie for the prefixes of one family. With an empty `allow`, all that is not denied is
 * admitted. It is shared by reference count. */
struct blob *source_filter_new(const struct prefix_list *allow, const struct prefix_list *deny,
			       bool ipv6);
struct blob *source_filter_ref(struct blob *filter);
void source_filter_unref(struct blob *filter);
