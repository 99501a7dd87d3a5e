#include "base/prefix_list.h"

#include <stdlib.h>

#include "xxh.h"

int prefix_compare(const void *a, const void *b)
{
	const struct prefix *left = a, *right = b;
	int order = address_compare(&left->address, &right->address);

	return order ? order : left->length - right->length;
}

/* The list must have room for it, and end with no later prefix. */
static void append(struct prefix_list *list, const struct prefix *prefix)
{
	if (list->count && !prefix_compare(&list->items[list->count - 1], prefix))
		return;
	list->digest = XXH3_64bits_withSeed(&prefix->address, sizeof(prefix->address),
					    list->digest + prefix->length);
	list->items[list->count++] = *prefix;
}

struct prefix_list prefix_list_take(struct prefix *items, uint32_t count)
{
	struct prefix_list list = { items };

	if (count)
		qsort(items, count, sizeof(*items), prefix_compare);
	EACH_OF(prefix, items, count)
		append(&list, prefix);
	return list;
}

struct prefix_list prefix_list_copy(const struct prefix_list *list)
{
	return (struct prefix_list){ g_memdup2(list->items, list->count * sizeof(*list->items)),
				     list->count, list->digest };
}

/* All of `list` but `other`, and with `add` all of `other` too. */
static struct prefix_list merge(const struct prefix_list *list, const struct prefix_list *other,
				bool add)
{
	struct prefix_list merged = { g_new(struct prefix, list->count + other->count + 1) };

	for (uint32_t i = 0, j = 0; i < list->count || j < other->count;) {
		int order = i == list->count	? 1
			    : j == other->count ? -1
						: prefix_compare(&list->items[i], &other->items[j]);

		if (order < 0 || add)
			append(&merged, order < 0 ? &list->items[i] : &other->items[j]);
		i += order <= 0;
		j += order >= 0;
	}
	return merged;
}

struct prefix_list prefix_list_with(const struct prefix_list *list, const struct prefix_list *other)
{
	return merge(list, other, true);
}

struct prefix_list prefix_list_without(const struct prefix_list *list,
				       const struct prefix_list *other)
{
	return merge(list, other, false);
}

const struct prefix *prefix_list_cover(const struct prefix_list *list, const struct prefix *prefix)
{
	const struct prefix *cover = nullptr;

	EACH_OF(item, list->items, list->count)
		if (item->length <= prefix->length && prefix_contains(item, &prefix->address))
			cover = item;
	return cover;
}
