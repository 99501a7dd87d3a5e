/* A stable radix sort. The top bits split the points into buckets that fit the cache, and each
 * bucket is then sorted from its low bits up. */
#include "ring/points.h"

#include <errno.h>

#include "ring/prefault.h"

enum { PILE_BITS_MOST = 10, DIGIT_BITS_MOST = 11, MANY_POINTS = 1 << 19 };

static int compare_keys(const void *a, const void *b)
{
	return strcmp(((const struct placed *)a)->key, ((const struct placed *)b)->key);
}

struct roster *roster_new(const struct ring_member *members, uint32_t count)
{
	struct roster *roster = calloc(1, sizeof(*roster) + count * sizeof(struct placed));

	if (!roster)
		return nullptr;
	for (uint32_t i = 0; i < count; i++) {
		if (members[i].weight)
			roster->members[roster->count++] =
				(struct placed){ members[i].key, members[i].weight, i };
		roster->weight += members[i].weight;
	}
	if (!roster->count) {
		free(roster);
		errno = EINVAL;
		return nullptr;
	}
	roster->owners = count;
	qsort(roster->members, roster->count, sizeof(struct placed), compare_keys);
	return roster;
}

/* Turns counts into the offsets where each group starts. Returns the largest count. */
static uint32_t accumulate(uint32_t *counts, uint32_t size)
{
	uint32_t largest = 0;

	for (uint32_t i = 0, sum = 0; i < size; i++) {
		uint32_t count = counts[i];

		counts[i] = sum;
		sum += count;
		largest = MAX(largest, count);
	}
	return largest;
}

/* Inlined so that the shifts are constants. `spare` holds twice `count`. */
static inline __attribute__((always_inline)) void
sort_pile(struct arc *pile, uint32_t count, struct arc *spare, uint32_t digits, uint32_t bits)
{
	uint32_t offsets[3][1 << DIGIT_BITS_MOST], mask = (1U << bits) - 1;
	const struct arc *from = pile;

	for (uint32_t d = 0; d < digits; d++)
		memset(offsets[d], 0, sizeof(uint32_t) << bits);
	for (uint32_t i = 0; i < count; i++) {
#pragma GCC unroll 3
		for (uint32_t d = 0; d < digits; d++)
			offsets[d][pile[i].start >> d * bits & mask]++;
	}
#pragma GCC unroll 3
	for (uint32_t d = 0; d < digits; d++) {
		struct arc *to = d + 1 == digits ? pile : spare + (size_t)d * count;

		accumulate(offsets[d], mask + 1);
		for (uint32_t i = 0; i < count; i++)
			to[offsets[d][from[i].start >> d * bits & mask]++] = from[i];
		from = to;
	}
}

static bool sort_piles(struct arc *points, const uint32_t *ends, uint32_t bits, uint32_t largest)
{
	auto_free struct arc *spare = calloc(largest, 2 * sizeof(*spare));

	if (!spare)
		return false;
	for (uint32_t pile = 0, start = 0; pile < 1U << bits; start = ends[pile++]) {
		if (bits == PILE_BITS_MOST)
			sort_pile(points + start, ends[pile] - start, spare, 2, DIGIT_BITS_MOST);
		else
			sort_pile(points + start, ends[pile] - start, spare, 3, 9);
	}
	return true;
}

bool points_sort(const struct roster *roster, scatter_function *scatter, struct arc *sorted)
{
	const struct placed *end = roster->members + roster->count;
	/* What the digits leave: 32 - 2 * 11, or 32 - 3 * 9. */
	uint32_t bits = roster->points >= MANY_POINTS ? PILE_BITS_MOST : 5;
	uint32_t offsets[1 << PILE_BITS_MOST] = { 0 }, most = 1;

	for (const struct placed *m = roster->members; m < end; m++)
		most = MAX(most, m->points);

	/* Computing the positions twice is cheaper than the memory to keep them in. */
	auto_free uint32_t *positions = calloc(most, sizeof(*positions));

	if (!positions)
		return false;
	for (const struct placed *m = roster->members; m < end; m++) {
		scatter(m, positions);
		for (uint32_t i = 0, count = m->points; i < count; i++)
			offsets[positions[i] >> (32 - bits)]++;
	}
	uint32_t largest = accumulate(offsets, 1U << bits);

	prefault(sorted, roster->points * sizeof(*sorted));
	for (const struct placed *m = roster->members; m < end; m++) {
		scatter(m, positions);
		for (uint32_t i = 0, count = m->points, owner = m->owner; i < count; i++)
			sorted[offsets[positions[i] >> (32 - bits)]++] =
				(struct arc){ positions[i], owner };
	}
	return sort_piles(sorted, offsets, bits, largest);
}
