#include "compile/source_filter.h"

#include "filter.h"

/* A node has from 4 to 8 slots for each prefix, so that few addresses meet a second node. */
enum { SPARE_BITS = 2 };
static_assert(SPARE_BITS + 2 >= FILTER_LEAST_BITS, "two prefixes get that many");

struct listed {
	uint64_t halves[2]; /* as numbers */
	uint8_t length, verdict;
};

/* In order, and without those that another makes pointless. So the only prefixes that lie within
 * another are denied ones within an allowed one. */
static GArray *deciding_prefixes(const struct prefix_list *allow, const struct prefix_list *deny,
				 bool ipv6)
{
	GArray *prefixes = g_array_new(false, false, sizeof(struct listed));
	const struct prefix *allowing = nullptr, *denying = nullptr;

	for (uint32_t a = 0, d = 0; a < allow->count || d < deny->count;) {
		bool denies =
			a == allow->count ||
			(d < deny->count && prefix_compare(&deny->items[d], &allow->items[a]) <= 0);
		const struct prefix *prefix = denies ? &deny->items[d++] : &allow->items[a++];
		const struct address *address = &prefix->address;

		if (address_is_ipv6(address) != ipv6 ||
		    (denying && prefix_contains(denying, address)) ||
		    (!denies && allowing && prefix_contains(allowing, address)))
			continue;
		*(denies ? &denying : &allowing) = prefix;

		struct listed listed = { { GUINT64_FROM_BE(address->halves[0]),
					   GUINT64_FROM_BE(address->halves[1]) },
					 prefix->length,
					 denies ? FILTER_DENIED : FILTER_ADMITTED };

		g_array_append_val(prefixes, listed);
	}
	return prefixes;
}

/* How many bits of that half the prefix leaves open. */
static uint32_t open_bits(const struct listed *prefix, uint32_t half)
{
	return MAX(64 * ((int)half + 1) - prefix->length, 0);
}

static uint64_t last_in_half(const struct listed *prefix, uint32_t half)
{
	uint32_t open = open_bits(prefix, half);

	return prefix->halves[half] | (open < 64 ? (UINT64_C(1) << open) - 1 : UINT64_MAX);
}

static struct filter_node plan_node(const struct listed *prefixes, uint32_t count, uint32_t half,
				    enum filter_verdict outside)
{
	uint64_t first = prefixes->halves[half], last = first;
	uint32_t finest = 63;

	EACH_OF(prefix, prefixes, count) {
		last = MAX(last, last_in_half(prefix, half));
		finest = MIN(finest, open_bits(prefix, half));
	}

	int coarse = (int)g_bit_storage(last - first) - (int)g_bit_storage(count) - SPARE_BITS;
	uint32_t shift = MAX(coarse, (int)finest);

	return (struct filter_node){ first >> shift, (last >> shift) - (first >> shift) + 1, half,
				     shift, outside };
}

/* Returns the node's index. It nests FILTER_DEPTH deep. NOLINTNEXTLINE(misc-no-recursion) */
static uint32_t add_node(GArray *words, const struct listed *prefixes, uint32_t count,
			 uint32_t half, enum filter_verdict outside)
{
	struct filter_node node = plan_node(prefixes, count, half, outside);
	uint32_t index = words->len, entries = index + FILTER_NODE_WORDS;

	g_array_append_vals(words, &node, FILTER_NODE_WORDS);
	g_array_set_size(words, entries + node.count);
	for (uint32_t slot = 0; slot < node.count; slot++)
		g_array_index(words, uint32_t, entries + slot) = outside;

	for (const struct listed *prefix = prefixes, *next; prefix < prefixes + count;
	     prefix = next) {
		uint64_t number = prefix->halves[half] >> node.shift;
		uint32_t slot = number - node.first, entry = prefix->verdict;
		uint32_t last = (last_in_half(prefix, half) >> node.shift) - node.first;

		/* One that is smaller than a slot is followed by all others in that slot. */
		next = prefix + 1;
		if (prefix->length > 64 * (half + 1) - node.shift) {
			while (next < prefixes + count &&
			       next->halves[half] >> node.shift == number)
				next++;
			entry = add_node(words, prefix, next - prefix, node.shift ? half : 1,
					 g_array_index(words, uint32_t, entries + slot));
		}
		for (; slot <= last; slot++)
			g_array_index(words, uint32_t, entries + slot) = entry;
	}
	return index;
}

struct blob *source_filter_new(const struct prefix_list *allow, const struct prefix_list *deny,
			       bool ipv6)
{
	g_autoptr(GArray) prefixes = deciding_prefixes(allow, deny, ipv6);
	GArray *words = g_array_new(false, false, sizeof(uint32_t));
	enum filter_verdict otherwise = allow->count ? FILTER_UNLISTED : FILTER_ADMITTED;
	struct filter_node empty = { .outside = otherwise };

	if (prefixes->len)
		add_node(words, (const void *)prefixes->data, prefixes->len, !ipv6, otherwise);
	else
		g_array_append_vals(words, &empty, FILTER_NODE_WORDS);

	struct blob *filter = g_rc_box_new0(struct blob);
	uint32_t size = words->len, *memory = (void *)g_array_free(words, false);

	*filter = blob_of(memory, memory, size);
	return filter;
}

struct blob *source_filter_ref(struct blob *filter)
{
	return g_rc_box_acquire(filter);
}

static void clear_filter(void *filter)
{
	g_free(((struct blob *)filter)->memory);
}

void source_filter_unref(struct blob *filter)
{
	g_rc_box_release_full(filter, clear_filter);
}
