#include "gateway/set_merge.h"

#include <stdlib.h>

struct set_member {
	const char *wire;
	uint32_t size;
	uint32_t set;
};

static struct set_member *members_of(const struct set_merge *merge, size_t *count)
{
	*count = buffer_size(&merge->members) / sizeof(struct set_member);
	return (struct set_member *)merge->members.block;
}

void set_merge_add(struct set_merge *merge, struct text reply)
{
	token_next(&reply);
	for (struct token member; (member = token_next(&reply)).type;)
		*(struct set_member *)buffer_extend(&merge->members, sizeof(struct set_member)) =
			(struct set_member){ member.wire.data, member.wire.size, merge->sets };
	merge->sets++;
}

static int by_content(const void *first, const void *second)
{
	const struct set_member *a = first, *b = second;

	return a->size == b->size ? memcmp(a->wire, b->wire, a->size) : a->size < b->size ? -1 : 1;
}

uint64_t set_merge_keep(struct set_merge *merge, enum merge how)
{
	size_t count, kept = 0;
	struct set_member *members = members_of(merge, &count);

	if (count)
		qsort(members, count, sizeof(*members), by_content);
	for (size_t i = 0, copies; i < count; i += copies) {
		for (copies = 1;
		     i + copies < count && !by_content(&members[i], &members[i + copies]);)
			copies++;
		if (how == MERGE_UNION || (how == MERGE_DIFFERENCE ? copies == 1 && !members[i].set
								   : copies == merge->sets))
			members[kept++] = members[i];
	}
	merge->members.end = kept * sizeof(*members);
	return kept;
}

void set_merge_put(const struct set_merge *merge, struct buffer *out)
{
	size_t count;
	const struct set_member *members = members_of(merge, &count);

	for (size_t i = 0; i < count; i++)
		buffer_append(out, members[i].wire, members[i].size);
}
