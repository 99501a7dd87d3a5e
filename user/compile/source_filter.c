#include "compile/source_filter.h"

/* A node has from 4 to 8 slots for each prefix, so that few addresses meet a second node. */
enum { SPARE_BITS = 2 };
static_assert(SPARE_BITS + 2 >= FILTER_LEAST_BITS, "two prefixes get that many");

/* A trie whose first node has more slots gets a summary, whose slots are this many bits finer. */
enum { SUMMARIZED_SLOTS = 1 << 15, SUMMARY_BITS = 2 };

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
	uint32_t shift = CLAMP(coarse, (int)finest, 63);

	return (struct filter_node){ first >> shift, (last >> shift) - (first >> shift) + 1, half,
				     shift, outside };
}

static uint32_t slot_of(const struct filter_node *node, uint64_t half)
{
	return (half >> node->shift) - node->first;
}

/* Whether the prefix is smaller than the node's slots. */
static bool is_within_slot(const struct listed *prefix, const struct filter_node *node)
{
	return prefix->length > 64 * (node->half + 1) - node->shift;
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
		uint32_t slot = slot_of(&node, prefix->halves[half]), entry = prefix->verdict;
		uint32_t last = slot_of(&node, last_in_half(prefix, half));

		/* One that is smaller than a slot is followed by all others in that slot. */
		next = prefix + 1;
		if (is_within_slot(prefix, &node)) {
			while (next < prefixes + count &&
			       slot_of(&node, next->halves[half]) == slot)
				next++;
			entry = add_node(words, prefix, next - prefix, node.shift ? half : 1,
					 g_array_index(words, uint32_t, entries + slot));
		}
		for (; slot <= last; slot++)
			g_array_index(words, uint32_t, entries + slot) = entry;
	}
	return index;
}

static void summarize(struct source_filter *filter, const GArray *prefixes)
{
	struct filter_node *top = &filter->top;
	uint32_t finer = MIN(top->shift, SUMMARY_BITS);

	top->shift -= finer;
	top->first <<= finer;
	top->count <<= finer;

	uint32_t size = top->count / 32 + 1, *words = g_new(uint32_t, size);

	memset(words, top->outside == FILTER_ADMITTED ? 0xff : 0, size * sizeof(*words));
	EACH_ELEMENT(const struct listed, prefix, prefixes) {
		bool admits = prefix->verdict == FILTER_ADMITTED && !is_within_slot(prefix, top);
		uint32_t last = slot_of(top, last_in_half(prefix, top->half));

		for (uint32_t slot = slot_of(top, prefix->halves[top->half]); slot <= last; slot++)
			words[slot / 32] = (words[slot / 32] & ~(1U << slot % 32)) |
					   (uint32_t)admits << slot % 32;
	}
	filter->summary = blob_of(words, words, size);
}

struct source_filter *source_filter_new(const struct prefix_list *allow,
					const struct prefix_list *deny, bool ipv6)
{
	g_autoptr(GArray) prefixes = deciding_prefixes(allow, deny, ipv6);
	GArray *words = g_array_new(false, false, sizeof(uint32_t));
	enum filter_verdict otherwise = allow->count ? FILTER_UNLISTED : FILTER_ADMITTED;
	struct filter_node empty = { .outside = otherwise };

	if (prefixes->len)
		add_node(words, (const void *)prefixes->data, prefixes->len, !ipv6, otherwise);
	else
		g_array_append_vals(words, &empty, FILTER_NODE_WORDS);

	struct source_filter *filter = g_rc_box_new0(struct source_filter);
	uint32_t size = words->len, *memory = (void *)g_array_free(words, false);

	filter->trie = blob_of(memory, memory, size);
	memcpy(&filter->top, memory, sizeof(filter->top));
	if (filter->top.count > SUMMARIZED_SLOTS)
		summarize(filter, prefixes);
	return filter;
}

struct source_filter *source_filter_ref(struct source_filter *filter)
{
	return g_rc_box_acquire(filter);
}

static void clear_filter(void *memory)
{
	struct source_filter *filter = memory;

	g_free(filter->trie.memory);
	g_free(filter->summary.memory);
}

void source_filter_unref(struct source_filter *filter)
{
	g_rc_box_release_full(filter, clear_filter);
}
