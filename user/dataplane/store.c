#include "dataplane/store.h"

#include <bpf/bpf.h>

/* An arena is rewritten once this part of it is unused, or when there are too many. */
enum { WASTE_DIVISOR = 8, MOST_ARENAS = ARENA_SLOTS / 2 };

/* A blob that has, or is getting, a place. */
struct stored {
	struct blob blob;   /* its words are valid only during a layout */
	uint64_t wanted_in; /* the last layout that it was in */
	struct place place; /* its arena outlasts a layout; a place in the root does not */
	bool yields;	    /* the room in the root to those that do not */
};

struct arena {
	bool present;
	uint64_t size, wanted; /* in words */
};

struct store {
	struct dataplane *dataplane;
	GHashTable *blobs;
	GPtrArray *wanted;
	uint64_t layouts; /* that have been made */
	struct arena arenas[ARENA_SLOTS];
};

static guint blob_hash(gconstpointer blob)
{
	return ((const struct blob *)blob)->hash.low64;
}

static gboolean blob_same(gconstpointer a, gconstpointer b)
{
	return XXH128_isEqual(((const struct blob *)a)->hash, ((const struct blob *)b)->hash);
}

struct store *store_new(struct dataplane *dataplane)
{
	struct store *store = g_new0(struct store, 1);
	uint32_t id;

	store->dataplane = dataplane;
	store->blobs = g_hash_table_new_full(blob_hash, blob_same, g_free, nullptr);
	store->wanted = g_ptr_array_new();
	for (uint32_t slot = 1; slot < ARENA_SLOTS; slot++)
		store->arenas[slot].present =
			!bpf_map_lookup_elem(dataplane->maps[MAP_ARENAS], &slot, &id);
	return store;
}

void store_free(struct store *store)
{
	if (!store)
		return;
	g_hash_table_unref(store->blobs);
	g_ptr_array_unref(store->wanted);
	g_free(store);
}

static void want_blob(struct store *store, const struct blob *blob, bool yields)
{
	if (!blob->size)
		return;

	struct stored *stored = g_hash_table_lookup(store->blobs, blob);

	if (!stored) {
		stored = NEW(struct stored, *blob);
		g_hash_table_add(store->blobs, stored);
	}
	if (stored->wanted_in <= store->layouts) {
		*stored = (struct stored){ *blob, store->layouts + 1, stored->place, yields };
		g_ptr_array_add(store->wanted, stored);
	}
}

void store_want(struct store *store, const struct packed_ring *packed)
{
	if (packed) {
		want_blob(store, &packed->points, false);
		want_blob(store, &packed->owners, false);
	}
}

void store_want_filter(struct store *store, const struct source_filter *filter)
{
	if (filter) {
		want_blob(store, &filter->trie, true);
		want_blob(store, &filter->summary, true);
	}
}

void store_want_blob(struct store *store, const struct blob *blob)
{
	want_blob(store, blob, true);
}

struct place store_blob_place(const struct store *store, const struct blob *blob)
{
	return blob->size ? ((struct stored *)g_hash_table_lookup(store->blobs, blob))->place
			  : (struct place){ 0 };
}

struct ring_place store_place(const struct store *store, const struct packed_ring *packed)
{
	if (!packed)
		return (struct ring_place){ 0 };

	struct ring_place place = { store_blob_place(store, &packed->points),
				    store_blob_place(store, &packed->owners) };

	place.points.bits = packed->bits;
	return place;
}

struct filter store_filter(const struct store *store, const struct source_filter *filter)
{
	struct filter stored = { store_blob_place(store, &filter->trie),
				 store_blob_place(store, &filter->summary), filter->top };

	stored.summary.bits = filter->summary.size > 0;
	return stored;
}

static int by_claim_to_root(const void *left, const void *right)
{
	const struct stored *first = *(void *const *)left, *second = *(void *const *)right;
	const struct blob *a = &first->blob, *b = &second->blob;

	if (first->yields != second->yields)
		return first->yields - second->yields;
	if (a->size != b->size)
		return a->size < b->size ? -1 : 1;
	return XXH128_cmp(&a->hash, &b->hash);
}

/* Copies words to or from an arena, a chunk at a time. */
static void copy_chunks(struct chunk *chunks, uint32_t offset, uint32_t *words, size_t count,
			bool in)
{
	while (count) {
		uint32_t *inside = &chunks[offset / CHUNK_WORDS].words[offset % CHUNK_WORDS];
		size_t step = MIN(count, CHUNK_WORDS - offset % CHUNK_WORDS);

		memcpy(in ? inside : words, in ? words : inside, step * sizeof(*words));
		offset += step;
		words += step;
		count -= step;
	}
}

static bool fill_arena(struct store *store, uint32_t slot, GPtrArray *blobs, uint64_t size,
		       GError **error)
{
	uint32_t count = (size + CHUNK_WORDS - 1) / CHUNK_WORDS, offset = 0;
	struct mapping mapping;

	if (!mapping_create(&mapping, "ringlb_rings", sizeof(struct chunk), count, BPF_F_INNER_MAP,
			    error))
		return false;

	struct chunk *chunks = mapping.memory;

	EACH_POINTER(struct stored, stored, blobs) {
		copy_chunks(chunks, offset, (void *)stored->blob.words, stored->blob.size, true);
		offset += stored->blob.size;
	}
	for (uint32_t i = 1; i < count; i++)
		memcpy(chunks[i - 1].words + CHUNK_WORDS, chunks[i].words,
		       SEARCH_WINDOW * sizeof(uint32_t));

	bool done = mapping_install(&mapping, store->dataplane->maps[MAP_ARENAS], slot, error);

	mapping_close(&mapping);
	return done;
}

static bool add_arena(struct store *store, GPtrArray *blobs, GError **error)
{
	uint32_t slot = 1, offset = 0;
	uint64_t size = 0;

	for (guint i = 0; i < blobs->len; i++)
		size += ((struct blob *)blobs->pdata[i])->size;
	while (slot < ARENA_SLOTS && store->arenas[slot].present)
		slot++;
	if (slot == ARENA_SLOTS || size > UINT32_MAX)
		return fail(
			error,
			"the rings have outgrown their memory; let earlier changes settle first");
	if (!fill_arena(store, slot, blobs, size, error))
		return false;
	store->arenas[slot] = (struct arena){ true, size, size };
	EACH_POINTER(struct stored, stored, blobs) {
		stored->place = (struct place){ offset, slot };
		offset += stored->blob.size;
	}
	return true;
}

/* Returns how many of the wanted blobs, which are sorted, fit in the root. */
static guint fill_root(struct store *store, struct root *root)
{
	uint32_t used = root->near_count;
	guint count = 0;

	for (; count < store->wanted->len; count++) {
		struct stored *stored = store->wanted->pdata[count];

		if (used + stored->blob.size > NEAR_WORDS)
			break;
		stored->place = (struct place){ used };
		memcpy(root->near + used, stored->blob.words, stored->blob.size * sizeof(uint32_t));
		used += stored->blob.size;
	}
	root->near_count = used;
	return count;
}

static bool is_worth_keeping(const struct arena *arena, uint32_t arenas, uint64_t words)
{
	return arena->size - arena->wanted <= arena->size / WASTE_DIVISOR &&
	       (arenas < MOST_ARENAS || arena->wanted > words / arenas);
}

bool store_lay_out(struct store *store, struct root *root, GError **error)
{
	g_autoptr(GPtrArray) fresh = g_ptr_array_new(), survivors = g_ptr_array_new();
	struct stored **blobs = (struct stored **)store->wanted->pdata;
	uint32_t arenas = 0;
	uint64_t words = 0;

	g_ptr_array_sort(store->wanted, by_claim_to_root);

	guint near = fill_root(store, root);

	for (uint32_t slot = 0; slot < ARENA_SLOTS; slot++)
		store->arenas[slot].wanted = 0;
	for (guint i = near; i < store->wanted->len; i++) {
		arenas += !store->arenas[blobs[i]->place.arena].wanted;
		store->arenas[blobs[i]->place.arena].wanted += blobs[i]->blob.size;
		words += blobs[i]->blob.size;
	}
	for (guint i = 0; i < store->wanted->len; i++) {
		uint32_t slot = blobs[i]->place.arena;

		if (i >= near && (!slot || !is_worth_keeping(&store->arenas[slot], arenas, words)))
			g_ptr_array_add(slot ? survivors : fresh, blobs[i]);
	}
	g_ptr_array_set_size(store->wanted, 0);
	store->layouts++;

	/* Apart, or a ring that keeps changing would drag the steady ones along each time. */
	return (!survivors->len || add_arena(store, survivors, error)) &&
	       (!fresh->len || add_arena(store, fresh, error));
}

static void mark_arenas(const struct root *root, bool *used)
{
	for (uint32_t i = 0; root && i < root->rule_count; i++) {
		const struct rule *rule = &root->rules[i];
		const struct ring_place *rings[] = { &rule->ring, &rule->motion, &rule->other };

		for (size_t r = 0; r < G_N_ELEMENTS(rings); r++)
			used[rings[r]->points.arena] = used[rings[r]->owners.arena] = true;
		used[rule->filter.trie.arena] = used[rule->filter.summary.arena] = true;
		used[rule->members.arena] = used[rule->loads.arena] = true;
		if (rule->inspects & INSPECT_SERVER_ID)
			used[rule->servers.arena] = true;
	}
}

void store_collect(struct store *store)
{
	bool used[ARENA_SLOTS] = { 0 };
	GHashTableIter iterator;
	struct stored *stored;

	mark_arenas(store->dataplane->root, used);
	for (uint32_t slot = 1; slot < ARENA_SLOTS; slot++) {
		if (store->arenas[slot].present && !used[slot]) {
			bpf_map_delete_elem(store->dataplane->maps[MAP_ARENAS], &slot);
			store->arenas[slot] = (struct arena){ 0 };
		}
	}
	g_hash_table_iter_init(&iterator, store->blobs);
	while (g_hash_table_iter_next(&iterator, (void **)&stored, nullptr))
		if (stored->wanted_in != store->layouts ||
		    (stored->place.arena && !used[stored->place.arena]))
			g_hash_table_iter_remove(&iterator);
}

uint32_t *store_read(const struct dataplane *dataplane, struct place place, size_t count,
		     GError **error)
{
	g_autofree uint32_t *words = allocate(count, sizeof(*words), error);
	struct mapping arena = { 0 };

	if (!words || (place.arena && !mapping_open_inner(&arena, dataplane->maps[MAP_ARENAS],
							  place.arena, error)))
		return nullptr;

	bool inside = place.offset + count <=
		      (place.arena ? arena.size / sizeof(struct chunk) * CHUNK_WORDS : NEAR_WORDS);

	if (inside && place.arena)
		copy_chunks(arena.memory, place.offset, words, count, false);
	else if (inside)
		memcpy(words, dataplane->root->near + place.offset, count * sizeof(*words));
	else
		fail(error, "a ring in the kernel is damaged; run `ringlb detach`");
	mapping_close(&arena);
	return inside ? g_steal_pointer(&words) : nullptr;
}

/* The kernel's own account of a map's memory. */
static uint64_t memory_of(uint32_t id)
{
	auto_close int fd = bpf_map_get_fd_by_id(id);
	g_autofree char *text = nullptr;
	const char *field = fd >= 0 && g_file_get_contents(show("/proc/self/fdinfo/%d", fd).text,
							   &text, nullptr, nullptr)
				    ? strstr(text, "memlock:")
				    : nullptr;

	return field ? g_ascii_strtoull(field + strlen("memlock:"), nullptr, 10) : 0;
}

struct ring_memory store_memory(const struct dataplane *dataplane)
{
	struct ring_memory memory = { dataplane->root->near_count * sizeof(uint32_t) };
	bool used[ARENA_SLOTS] = { 0 };
	uint32_t id;

	mark_arenas(dataplane->root, used);
	for (uint32_t slot = 1; slot < ARENA_SLOTS; slot++) {
		if (used[slot] && !bpf_map_lookup_elem(dataplane->maps[MAP_ARENAS], &slot, &id)) {
			memory.in_arenas += memory_of(id);
			memory.arenas++;
		}
	}
	return memory;
}
