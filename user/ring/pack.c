#include "ring/pack.h"

#include "ring/prefault.h"
#include "search.h"

enum { PAGE = 4096, BYTES_PER_POINT = 5, BYTES_PER_RING = 16384, LOOK_AHEAD = 16 };

static uint64_t packed_words(const struct ring *ring, uint32_t bits)
{
	return (UINT64_C(1) << bits) + 1 + ring->count;
}

/* An arena takes whole chunks, then whole pages, and one more page for the map itself. */
static uint64_t kernel_bytes(const struct ring *ring, uint32_t owners, uint32_t bits)
{
	uint64_t chunks = (packed_words(ring, bits) + owners + CHUNK_WORDS - 1) / CHUNK_WORDS;

	return (chunks * sizeof(struct chunk) + PAGE - 1) / PAGE * PAGE + PAGE;
}

/* The finest index that the memory budget pays for, down to about four points a bucket. It must
 * free enough bits in a point to name any owner. */
static uint32_t choose_bits(const struct ring *ring, uint32_t owners)
{
	/* The arc that wraps around is stored as two. */
	uint64_t budget =
		(uint64_t)BYTES_PER_POINT * MAX(ring->points, ring->count - 1) + BYTES_PER_RING;
	uint32_t bits = 32 - __builtin_clz(MAX(owners, 2) - 1);

	while (ring->count >> bits > 4 && kernel_bytes(ring, owners, bits + 1) <= budget)
		bits++;
	return bits;
}

uint64_t ring_kernel_bytes(const struct ring *ring, uint32_t owners)
{
	return kernel_bytes(ring, owners, choose_bits(ring, owners));
}

struct search_array *ring_pack(const struct ring *ring, uint32_t owners)
{
	uint32_t bits = choose_bits(ring, owners), buckets = 1U << bits;
	uint32_t size = packed_words(ring, bits);
	struct search_array *packed =
		calloc(1, sizeof(*packed) + sizeof(uint32_t) * (size + SEARCH_WINDOW));

	if (!packed)
		return nullptr;
	prefault(packed->words, sizeof(uint32_t) * size);
	packed->bits = bits;
	packed->size = size;

	uint32_t *index = packed->words, *points = index + buckets + 1;

	/* Each bucket's last point opens the next bucket; an empty one passes on what it was given.
	 */
	index[0] = buckets;
	for (uint32_t i = 0; i < ring->count; i++) {
		points[i] = ring->arcs[i].start << bits | ring->arcs[i].owner;
		index[search_bucket(ring->arcs[i].start, bits) + 1] = buckets + 1 + i;
	}
	for (uint32_t bucket = 1, last = index[0]; bucket <= buckets; bucket++)
		index[bucket] = last = MAX(index[bucket], last);
	return packed;
}

struct ring *ring_unpack(const uint32_t *words, uint32_t bits)
{
	uint32_t buckets = 1U << bits;
	struct ring *ring = ring_allocate(words[buckets] - buckets);

	for (uint32_t bucket = 0; ring && bucket < buckets; bucket++)
		for (uint32_t i = words[bucket] + 1; i <= words[bucket + 1]; i++)
			ring_append(ring, bucket << (32 - bits) | words[i] >> bits,
				    search_owner(words[i], bits));
	return ring;
}

uint32_t search_array_find(const struct search_array *packed, uint32_t position)
{
	const uint32_t *index = packed->words + search_bucket(position, packed->bits);
	uint32_t first = index[0], last = index[1], target = search_target(position, packed->bits);

	while (last - first >= SEARCH_WINDOW) {
		uint32_t middle = (first + last + 1) / 2;

		if (packed->words[middle] <= target)
			first = middle;
		else
			last = middle - 1;
	}
	return search_owner(search_window(packed->words + first, last - first, target),
			    packed->bits);
}

void search_array_find_many(const struct search_array *packed, uint32_t *positions, size_t count)
{
	const uint32_t *words = packed->words;

	for (size_t i = 0; i < count; i++) {
		if (i + 2 * LOOK_AHEAD < count)
			__builtin_prefetch(
				&words[search_bucket(positions[i + 2 * LOOK_AHEAD], packed->bits)]);
		if (i + LOOK_AHEAD < count) {
			uint32_t first =
				words[search_bucket(positions[i + LOOK_AHEAD], packed->bits)];

			__builtin_prefetch(&words[first]);
			__builtin_prefetch(&words[first + SEARCH_WINDOW - 1]);
		}
		positions[i] = search_array_find(packed, positions[i]);
	}
}
