#include "publish/fast_paths.h"

#include <netinet/in.h>

#include "shortcut.h"

/* With n cells for each arc, one position in n needs the search. Below 4, the CPU's wrong guesses
 * cost what the shortcut saves; above 2^17 cells, it crowds the L2 cache. */
enum { LEAST_CELLS_PER_ARC = 4, CELLS_PER_ARC = 32, MOST_CELLS = 1 << 17 };

/* A guide costs a packet one more lookup, which pays once the rings are well past the L2 cache.
 * With an entry for so many points, it is wrong by less than a cache line on average. */
enum { GUIDED_FROM_WORDS = 1 << 20, POINTS_PER_GUIDE_ENTRY = 256 };

struct fast_paths {
	struct root *root;
	GHashTable *rings; /* from a packed ring to its struct ring_traits */
	uint32_t next_page, next_guide;
};

struct ring_traits {
	struct shortcut shortcut;
	uint16_t guide, guide_bits;
	bool is_bare; /* its backends have IPv4 addresses, and need no VLAN tag */
};

static void write_shortcut(uint16_t *cells, uint32_t bits, const struct ring *ring)
{
	const uint32_t shift = 32 - bits;
	uint32_t cell = 0;

	for (uint32_t arc = 0; arc < ring->count; arc++) {
		uint64_t end = ring_arc_end(ring, arc);
		uint16_t entry = shortcut_entry(ring->arcs[arc].owner);

		while (cell < end >> shift)
			cells[cell++] = entry;
		if ((uint64_t)cell << shift < end)
			cells[cell++] = SHORTCUT_MUST_SEARCH;
	}
}

static struct shortcut add_shortcut(struct fast_paths *paths, const struct ring *ring,
				    uint32_t most_pages)
{
	uint64_t room = (uint64_t)most_pages * SHORTCUT_PAGE_ENTRIES;
	uint64_t wanted = MAX((uint64_t)ring->count * CELLS_PER_ARC, SHORTCUT_PAGE_ENTRIES);
	uint32_t bits = g_bit_storage(MIN(MIN(wanted, room), MOST_CELLS)) - 1;

	if (1U << bits < (uint64_t)ring->count * LEAST_CELLS_PER_ARC)
		return (struct shortcut){ 0 };

	struct shortcut shortcut = { bits, paths->next_page };

	write_shortcut((uint16_t *)paths->root->near + shortcut.page * SHORTCUT_PAGE_ENTRIES, bits,
		       ring);
	paths->next_page += (1U << bits) / SHORTCUT_PAGE_ENTRIES;
	return shortcut;
}

static void add_guide(struct fast_paths *paths, const struct packed_ring *packed,
		      struct ring_traits *traits, uint32_t most_words)
{
	if (most_words < 3)
		return;

	uint32_t wanted = CLAMP(packed->ring->count / POINTS_PER_GUIDE_ENTRY, 2, most_words - 1);
	uint32_t bits = MIN(g_bit_storage(wanted) - 1, packed->bits);

	traits->guide = paths->next_guide;
	traits->guide_bits = bits;
	for (uint32_t i = 0; i <= 1U << bits; i++)
		paths->root->guides[paths->next_guide++] =
			packed->points.words[i << (packed->bits - bits)];
}

static bool is_bare(const struct root *root, const struct packed_ring *packed)
{
	size_t count;
	const uint32_t *owners = packed_ring_owners(packed, &count);

	for (size_t i = 0; i < count; i++) {
		const struct backend_slot *backend = &root->backends[owners[i] & ~MOTION_CONSULT];

		if (backend->flags & BACKEND_IPV6 || root->paths[backend->path].vlan)
			return false;
	}
	return true;
}

static void note_ring(struct fast_paths *paths, GPtrArray *order, struct packed_ring *packed)
{
	if (!packed || !packed->bits || g_hash_table_contains(paths->rings, packed))
		return;
	g_hash_table_insert(paths->rings, packed,
			    NEW(struct ring_traits, .is_bare = is_bare(paths->root, packed)));
	g_ptr_array_add(order, packed);
}

static int by_arcs(const void *left, const void *right)
{
	const struct packed_ring *a = *(void *const *)left, *b = *(void *const *)right;

	return (a->ring->count > b->ring->count) - (a->ring->count < b->ring->count);
}

/* NAT searches a ring only for a flow's first packet, so its rings get no shortcut. The others get
 * equal shares of the room, and the small ones pass on what they leave. */
struct fast_paths *fast_paths_new(const struct snapshot *snapshot, struct root *root)
{
	const uint32_t pages = SHORTCUT_ROOM / SHORTCUT_PAGE_ENTRIES;
	g_autoptr(GPtrArray) order = g_ptr_array_new();
	struct fast_paths *paths = NEW(struct fast_paths, root,
				       g_hash_table_new_full(nullptr, nullptr, nullptr, g_free),
				       howmany(2 * root->near_count, SHORTCUT_PAGE_ENTRIES));

	EACH_LISTENER(listener, snapshot) {
		if (forward_modes[listener->forward].translates)
			continue;
		note_ring(paths, order, listener->transition->packed);
		note_ring(paths, order, listener->transition->motion);
	}
	g_ptr_array_sort(order, by_arcs);

	uint64_t words = 0;

	EACH_POINTER(const struct packed_ring, packed, order)
		words += packed->points.size;
	for (guint i = 0; i < order->len; i++) {
		const struct packed_ring *packed = order->pdata[i];
		struct ring_traits *traits = g_hash_table_lookup(paths->rings, packed);

		traits->shortcut = add_shortcut(paths, packed->ring,
						(pages - paths->next_page) / (order->len - i));
		if (!traits->shortcut.bits && words >= GUIDED_FROM_WORDS)
			add_guide(paths, packed, traits,
				  (GUIDE_WORDS - paths->next_guide) / (order->len - i));
	}
	return paths;
}

void fast_paths_free(struct fast_paths *paths)
{
	g_hash_table_unref(paths->rings);
	g_free(paths);
}

static struct ring_traits traits_of(const struct fast_paths *paths,
				    const struct packed_ring *packed)
{
	const struct ring_traits *traits = g_hash_table_lookup(paths->rings, packed);

	return traits ? *traits : (struct ring_traits){ 0 };
}

static enum fast_path choose(const struct rule *rule, bool has_bare_ring)
{
	const struct steer_mode *steer = &steer_modes[rule->steer];
	bool keeps_clients = rule->remembers & REMEMBERS_CLIENTS, moves = rule->motion.points.bits;

	if (forward_modes[rule->forward].translates)
		return keeps_clients || steer->reads_connection_id ? FAST_NONE : FAST_NAT;
	if (!steer->hashes_headers || (keeps_clients && moves))
		return FAST_NONE;
	return rule->forward == FORWARD_IPIP && rule->steer == STEER_FLOW && has_bare_ring &&
			       !moves && !rule->rate_limit && !rule->remembers
		       ? FAST_BARE_IPIP
		       : FAST_DIRECT;
}

void fast_paths_fill(struct fast_paths *paths, const struct listener_state *listener,
		     struct rule *rule)
{
	struct ring_traits ring = traits_of(paths, listener->transition->packed);

	rule->ring_shortcut = ring.shortcut;
	rule->guide = ring.guide;
	rule->guide_bits = ring.guide_bits;
	rule->motion_shortcut = traits_of(paths, listener->transition->motion).shortcut;
	rule->fast_path = choose(rule, ring.is_bare && listener->at.protocol == IPPROTO_TCP);
}
