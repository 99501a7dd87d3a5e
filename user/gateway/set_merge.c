#include "gateway/set_merge.h"

#include "xxh.h"

/* Members are hashed this many at a time, so that their cache misses in the index overlap. */
enum { HASHED_TOGETHER = 16 };

struct node_set {
	struct text members; /* as they are on the wire */
	size_t count;
};

struct set_member {
	const char *wire;
	uint32_t size;
	uint32_t repeats; /* in other sets than the one that it came from */
};

/* Open addressing, at most half full. An entry is 0, or has a member's number from 1 in the bits of
 * `mask`, and the rest of its hash above them. */
struct member_index {
	uint64_t *entries, mask, seed;
	struct set_member *members;
	size_t count;
};

void set_merge_add(struct set_merge *merge, struct text reply)
{
	int64_t count = token_next(&reply).number;

	buffer_append(&merge->sets, &(struct node_set){ reply, MAX(count, 0) },
		      sizeof(struct node_set));
}

static void visit_member(struct member_index *index, struct text wire, uint64_t hash, bool adds)
{
	uint64_t mask = index->mask, at = hash & mask;

	for (uint64_t entry; (entry = index->entries[at]); at = (at + 1) & mask) {
		struct set_member *member = &index->members[(entry & mask) - 1];

		if ((entry ^ hash) <= mask && member->size == wire.size &&
		    !memcmp(member->wire, wire.data, wire.size)) {
			member->repeats++;
			return;
		}
	}
	if (adds) {
		index->members[index->count++] = (struct set_member){ wire.data, wire.size };
		index->entries[at] = (hash & ~mask) | index->count;
	}
}

/* Counts the members that the index has already, and adds the others if asked to. */
static void visit_set(struct member_index *index, struct node_set set, bool adds)
{
	while (set.count) {
		size_t together = MIN(set.count, HASHED_TOGETHER);
		struct text wires[HASHED_TOGETHER];
		uint64_t hashes[HASHED_TOGETHER];

		for (size_t i = 0; i < together; i++) {
			wires[i] = token_next(&set.members).wire;
			hashes[i] = XXH3_64bits_withSeed(wires[i].data, wires[i].size, index->seed);
			__builtin_prefetch(&index->entries[hashes[i] & index->mask]);
		}
		for (size_t i = 0; i < together; i++)
			visit_member(index, wires[i], hashes[i], adds);
		set.count -= together;
	}
}

static uint64_t random_seed(void)
{
	static _Thread_local uint64_t seed;

	if (!seed)
		seed = (uint64_t)g_random_int() << 32 | g_random_int();
	return seed;
}

/* Only a union needs every member in the index. Other results lie within one set, the base. */
uint64_t set_merge_keep(struct set_merge *merge, enum merge how)
{
	const struct node_set *sets = (const struct node_set *)buffer_data(&merge->sets);
	size_t set_count = buffer_size(&merge->sets) / sizeof(*sets), base = 0, total = 0, kept = 0;
	bool unites = how == MERGE_UNION, intersects = !unites && how != MERGE_DIFFERENCE;
	g_auto(Buffer) entries = { 0 };

	for (size_t i = 0; i < set_count; i++) {
		total += sets[i].count;
		if (intersects && sets[i].count < sets[base].count)
			base = i;
	}

	size_t room = unites || !total ? total : sets[base].count;

	if (!room)
		return 0;

	size_t size = (size_t)2 << g_bit_storage(room);
	struct member_index index = {
		.entries = buffer_extend(&entries, size * sizeof(uint64_t)),
		.mask = size - 1,
		.seed = random_seed(),
		.members =
			(void *)buffer_reserve(&merge->members, room * sizeof(struct set_member)),
	};

	memset(index.entries, 0, buffer_size(&entries));
	visit_set(&index, sets[base], true);
	for (size_t i = 0; i < set_count; i++)
		if (i != base)
			visit_set(&index, sets[i], unites);
	for (size_t i = 0; i < index.count; i++)
		if (unites || index.members[i].repeats == (intersects ? set_count - 1 : 0))
			index.members[kept++] = index.members[i];
	merge->members.end = kept * sizeof(struct set_member);
	return kept;
}

void set_merge_put(const struct set_merge *merge, struct buffer *out)
{
	const struct set_member *members = (const struct set_member *)merge->members.block;
	size_t count = buffer_size(&merge->members) / sizeof(*members), size = 0;

	for (size_t i = 0; i < count; i++)
		size += members[i].size;

	char *at = buffer_extend(out, size);

	for (size_t i = 0; i < count; i++)
		at = mempcpy(at, members[i].wire, members[i].size);
}

void set_merge_clear(struct set_merge *merge)
{
	buffer_clear(&merge->sets);
	buffer_clear(&merge->members);
}
