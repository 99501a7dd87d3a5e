/* A set of prefixes, such as a service's `allow` or `deny`. */
#pragma once

#include "base/endpoint.h"

struct prefix_list {
	struct prefix *items; /* sorted by prefix_compare(), with no repeats; for g_free() */
	uint32_t count;
	uint64_t digest; /* equal for equal lists */
};

/* By address, so that a prefix comes just before those that it holds. */
int prefix_compare(const void *a, const void *b);

/* Takes the items, which may be in any order. */
struct prefix_list prefix_list_take(struct prefix *items, uint32_t count);
struct prefix_list prefix_list_copy(const struct prefix_list *list);
/* These two make a new list. */
typedef struct prefix_list prefix_list_edit(const struct prefix_list *list,
					    const struct prefix_list *other);
prefix_list_edit prefix_list_with, prefix_list_without;
/* The longest prefix of the list that holds all of that one, or nullptr. */
const struct prefix *prefix_list_cover(const struct prefix_list *list, const struct prefix *prefix);

static inline void prefix_list_clear(struct prefix_list *list)
{
	g_free(list->items);
	*list = (struct prefix_list){ 0 };
}

typedef struct prefix_list PrefixList;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PrefixList, prefix_list_clear)
