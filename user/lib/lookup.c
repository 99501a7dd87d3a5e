#include "lib/version.h"
#include "lib/wide.h"
#include "ring/place.h"
#include "search.h"

/* A key's place in the table that decides its owner. */
struct key_place {
	const struct search_table *table;
	uint32_t position;
};

INLINE struct key_place place_in(const struct search_table *table, const void *key, size_t size)
{
	return (struct key_place){ table, ring_position(table->kind, key, size) };
}

INLINE struct key_place place_of(const struct table_pair *map, const void *key, size_t size)
{
	struct key_place place = place_in(&map->first, key, size);

	return place.position < map->cut ? place : place_in(&map->second, key, size);
}

INLINE const struct ringlb_backend *backend_of(const struct search_table *table, uint32_t point)
{
	return table->owners[MIN(search_owner(point, table->bits), table->owner_count)];
}

/* Which word holds the arc at that place. */
static uint32_t find_arc(struct key_place place)
{
	const struct search_table *table = place.table;
	const uint32_t *index = table->words + search_bucket(place.position, table->bits);
	uint32_t last = MIN(index[1], table->word_count - 1), first = MIN(index[0], last);
	uint32_t target = search_target(place.position, table->bits);

	while (first < last) {
		uint32_t middle = last - (last - first) / 2;

		if (table->words[middle] <= target)
			first = middle;
		else
			last = middle - 1;
	}
	return first;
}

typedef uint32_t window_search(const uint32_t *window, uint32_t last, uint32_t target);

static inline uint32_t search_scalar(const uint32_t *window, uint32_t last, uint32_t target)
{
	return search_window(window, last, target);
}

[[gnu::noinline]] static const struct ringlb_backend *owner_in_crowd(struct key_place place)
{
	return backend_of(place.table, place.table->words[find_arc(place)]);
}

INLINE const struct ringlb_backend *owner_at(struct key_place place, window_search *search)
{
	const struct search_table *table = place.table;
	uint8_t owner = table->slices ? table->slices[place.position >> SLICE_SHIFT] : SHARED_SLICE;

	if (owner != SHARED_SLICE)
		return table->owners[owner];

	const uint32_t *index = table->words + search_bucket(place.position, table->bits);
	uint32_t first = index[0], others = index[1] - first;

	if (others >= SEARCH_WINDOW || first >= table->word_count)
		return owner_in_crowd(place);
	return backend_of(table, search(table->words + first, others,
					search_target(place.position, table->bits)));
}

[[gnu::noinline]] static const struct ringlb_backend *owner_by(const struct table_pair *map,
							       const void *key, size_t size)
{
	return owner_at(place_of(map, key, size), search_scalar);
}

#ifdef WIDE
/* On a small ring, calls would cost as much as the work. So this has all of a lookup inline. */
WIDE [[gnu::flatten]] static const struct ringlb_backend *
owner_by_crc(const struct search_table *table, const void *key, size_t size)
{
	return owner_at((struct key_place){ table, folded_crc(key, size) }, search_wide);
}
#endif

const struct ringlb_backend *ringlb_lookup(const struct ringlb *ring, const void *key, size_t size)
{
#ifdef WIDE
	if (ring->is_wide && size >= CRC_BLOCK)
		return owner_by_crc(&ring->maps->first, key, size);
#endif
	return owner_by(ring->maps, key, size);
}

const struct ringlb_backend *ringlb_previous(const struct ringlb *ring, const void *key,
					     size_t size)
{
	const struct ringlb_backend *owner = ringlb_lookup(ring, key, size);

	for (uint32_t i = 1; i < ring->map_count; i++) {
		const struct ringlb_backend *earlier = owner_by(&ring->maps[i], key, size);

		if (earlier && earlier != owner && earlier->up)
			return earlier;
	}
	return nullptr;
}

struct offers {
	bool (*accept)(const struct ringlb_backend *backend, void *user);
	void *user;
	uint32_t left;			       /* backends that have not had one */
	uint64_t made[FILE_BACKENDS / 64 + 1]; /* a bit for each backend */
};

static const struct ringlb_backend *walk(struct key_place place, struct offers *offers)
{
	const struct search_table *table = place.table;
	uint32_t first_arc = (1U << table->bits) + 1, arc = find_arc(place);

	for (uint32_t steps = table->word_count - first_arc; steps && offers->left; steps--) {
		const struct ringlb_backend *backend = backend_of(table, table->words[arc]);

		arc = arc + 1 < table->word_count ? arc + 1 : first_arc;
		if (!backend || !backend->share ||
		    offers->made[backend->index / 64] >> backend->index % 64 & 1)
			continue;
		offers->made[backend->index / 64] |= UINT64_C(1) << backend->index % 64;
		offers->left--;
		if (offers->accept(backend, offers->user))
			return backend;
	}
	return nullptr;
}

const struct ringlb_backend *
ringlb_find(const struct ringlb *ring, const void *key, size_t size,
	    bool (*accept)(const struct ringlb_backend *backend, void *user), void *user)
{
	const struct table_pair *map = ring->maps;
	struct key_place place = place_of(map, key, size);
	struct offers offers;

	offers.accept = accept;
	offers.user = user;
	offers.left = ring->live_count;
	memset(offers.made, 0, (ring->count / 64 + 1) * sizeof(*offers.made));

	const struct ringlb_backend *found = walk(place, &offers);

	if (found || map->cut == RING_SIZE)
		return found;
	return walk(place_in(place.table == &map->first ? &map->second : &map->first, key, size),
		    &offers);
}

struct choice_list {
	const struct ringlb_backend **choices;
	size_t count, most;
};

static bool add_choice(const struct ringlb_backend *backend, void *user)
{
	struct choice_list *list = user;

	list->choices[list->count++] = backend;
	return list->count == list->most;
}

size_t ringlb_choices(const struct ringlb *ring, const void *key, size_t size,
		      const struct ringlb_backend **choices, size_t most)
{
	struct choice_list list = { choices, 0, most };

	if (most)
		ringlb_find(ring, key, size, add_choice, &list);
	return list.count;
}
