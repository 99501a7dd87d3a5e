#include "publish/file_writer.h"

#include <errno.h>
#include <unistd.h>

#include "lib/format.h"
#include "search.h"

static_assert(FILE_MAPS == 1 + CAUSES && BACKEND_SLOTS <= FILE_BACKENDS);

struct file_image {
	const GArray *entries; /* the snapshot's backends */
	uint32_t *indexes;     /* by number: one more than its index in the file, or 0 */
	GHashTable *by_address;

	struct file_header header;
	GArray *backends;
	GString *names;
	const struct packed_ring *rings[FILE_TABLES];
	uint32_t *tails[FILE_TABLES]; /* what follows each table's words */
};

/* An address that is in two pools has two numbers, but is one backend to a reader. */
static uint32_t index_of(FileImage *image, uint32_t id, const char *name, uint32_t weight)
{
	const struct backend_entry *entry = backend_list_at(image->entries, id);
	uint32_t *index = &image->indexes[id];

	if (id == NO_BACKEND)
		return FILE_NOBODY;
	if (*index ||
	    (*index = GPOINTER_TO_UINT(g_hash_table_lookup(image->by_address, &entry->at))))
		return *index - 1;

	struct file_backend backend = { entry->at.address,
					.pool = entry->pool,
					.weight = weight,
					.name = image->names->len,
					.port = entry->at.port,
					.up = !entry->down,
					.effective_weight = entry->effective_weight };
	struct shown address = name ? (struct shown){} : show_endpoint(&entry->at);

	g_string_append(image->names, name ? name : address.text);
	g_string_append_c(image->names, '\0');
	*index = g_array_append_val(image->backends, backend)->len;
	g_hash_table_insert(image->by_address, (void *)&entry->at, GUINT_TO_POINTER(*index));
	return *index - 1;
}

static void add_members(FileImage *image, const struct base_ring *base_ring, bool in_pool)
{
	for (uint32_t i = 0; base_ring && i < base_ring->count; i++)
		index_of(image, base_ring->ids[i], base_ring->members->ring[i].key,
			 in_pool ? base_ring->members->backends[i]->weight : 0);
}

static size_t tail_size(const struct file_table *table)
{
	return (SEARCH_WINDOW + table->owner_count) * sizeof(uint32_t);
}

/* Maps share a table where they have the same ring. */
static uint16_t table_of(FileImage *image, struct keyed_ring ring)
{
	struct file_header *header = &image->header;
	const struct blob *points = &ring.packed->points, *owners = &ring.packed->owners;

	for (uint16_t i = 0; i < header->table_count; i++)
		if (header->tables[i].kind == ring.kind &&
		    XXH128_isEqual(image->rings[i]->points.hash, points->hash) &&
		    XXH128_isEqual(image->rings[i]->owners.hash, owners->hash))
			return i;

	uint16_t number = header->table_count++;

	header->tables[number] =
		(struct file_table){ 0, ring.kind, ring.packed->bits, points->size, owners->size };
	image->rings[number] = ring.packed;
	image->tails[number] = g_malloc0(tail_size(&header->tables[number]));
	for (uint32_t i = 0; i < owners->size; i++)
		image->tails[number][SEARCH_WINDOW + i] =
			index_of(image, owners->words[i], nullptr, 0);
	return number;
}

static void set_offsets(FileImage *image)
{
	struct file_header *header = &image->header;

	do
		g_string_append_c(image->names, '\0');
	while (image->names->len % sizeof(uint32_t));
	header->backend_count = image->backends->len;
	header->names_size = image->names->len;
	header->size = sizeof(*header) + header->backend_count * sizeof(struct file_backend) +
		       header->names_size;
	EACH_OF(table, header->tables, header->table_count) {
		table->offset = header->size;
		header->size += table->word_count * sizeof(uint32_t) + tail_size(table);
	}
}

FileImage *file_image_new(const struct snapshot *snapshot, const struct listener_state *frontend)
{
	const struct publication *publication = frontend->publication;
	FileImage *image =
		NEW(FileImage, snapshot->backends, g_new0(uint32_t, snapshot->backends->len),
		    g_hash_table_new(endpoint_hash, endpoint_same),
		    .backends = g_array_new(false, false, sizeof(struct file_backend)),
		    .names = g_string_new(nullptr));
	struct file_header *header = &image->header;

	memcpy(header->magic, FILE_MAGIC, sizeof(header->magic));
	header->version = FILE_VERSION;
	header->points = frontend->base_ring->pool->points;
	memcpy(header->inputs, publication->inputs, sizeof(publication->inputs));
	header->inputs[CAUSES] = publication->progress;
	add_members(image, frontend->base_ring, true);
	add_members(image, frontend->from, false);
	EACH_OF(map, publication->maps, publication->map_count) {
		struct file_map *written = &header->maps[header->map_count++];

		*written = (struct file_map){ map->cut, .cause = map->cause };
		for (int i = 0; i < 2; i++)
			written->tables[i] = table_of(image, map->rings[i]);
	}
	set_offsets(image);
	return image;
}

void file_image_free(FileImage *image)
{
	EACH_OF(tail, image->tails, FILE_TABLES)
		g_free(*tail);
	g_string_free(image->names, true);
	g_array_unref(image->backends);
	g_hash_table_unref(image->by_address);
	g_free(image->indexes);
	g_free(image);
}

/* The file's bytes in order. With `brief`, a hash stands in for each table's words. */
static GArray *pieces_of(const FileImage *image, bool brief)
{
	GArray *pieces = g_array_new(false, false, sizeof(struct iovec));
	const struct iovec head[] = {
		{ (void *)&image->header, sizeof(image->header) },
		{ image->backends->data, image->backends->len * sizeof(struct file_backend) },
		{ image->names->str, image->names->len },
	};

	g_array_append_vals(pieces, head, G_N_ELEMENTS(head));
	for (uint32_t i = 0; i < image->header.table_count; i++) {
		const struct blob *points = &image->rings[i]->points;
		struct iovec table[] = {
			{ (void *)points->words, points->size * sizeof(uint32_t) },
			{ image->tails[i], tail_size(&image->header.tables[i]) },
		};

		if (brief)
			table[0] = (struct iovec){ (void *)&points->hash, sizeof(points->hash) };
		g_array_append_vals(pieces, table, G_N_ELEMENTS(table));
	}
	return pieces;
}

static uint64_t hash_pieces(const GArray *pieces)
{
	size_t skipped = FILE_CHECKED_FROM;
	XXH3_state_t state;

	XXH3_64bits_reset(&state);
	EACH_ELEMENT(const struct iovec, piece, pieces) {
		if (piece->iov_len)
			XXH3_64bits_update(&state, (char *)piece->iov_base + skipped,
					   piece->iov_len - skipped);
		skipped = 0;
	}
	return XXH3_64bits_digest(&state);
}

uint64_t file_image_fingerprint(const FileImage *image)
{
	g_autoptr(GArray) pieces = pieces_of(image, true);

	return hash_pieces(pieces);
}

/* Adds what each backend owns below `end`, scaled by `scale` / RING_SIZE. */
static void add_positions(FileImage *image, const struct ring *ring, uint64_t end, uint64_t scale)
{
	g_autofree uint64_t *lengths = g_new0(uint64_t, image->entries->len);

	for (uint32_t i = 0; i < ring->count && ring->arcs[i].start < end; i++)
		lengths[ring->arcs[i].owner] +=
			MIN(ring_arc_end(ring, i), end) - ring->arcs[i].start;
	for (uint32_t id = 1; id < image->entries->len; id++) {
		if (!lengths[id])
			continue;

		struct file_backend *backend = &g_array_index(image->backends, struct file_backend,
							      image->indexes[id] - 1);

		backend->positions +=
			MAX((uint64_t)((unsigned __int128)lengths[id] * scale >> 32), 1);
	}
}

static bool write_all(int fd, const char *bytes, size_t size)
{
	for (ssize_t written = 0; size; bytes += written, size -= written)
		if ((written = TEMP_FAILURE_RETRY(write(fd, bytes, size))) < 0)
			return false;
	return true;
}

bool file_image_write(FileImage *image, uint64_t generation, int fd)
{
	struct file_header *header = &image->header;
	const struct file_map *live = header->maps;
	g_autoptr(GArray) pieces = pieces_of(image, false);

	add_positions(image, image->rings[live->tables[0]]->ring, live->cut, RING_SIZE);
	if (live->cut < RING_SIZE)
		add_positions(image, image->rings[live->tables[1]]->ring, RING_SIZE,
			      RING_SIZE - live->cut);
	header->current = header->generation = generation;
	header->checksum = hash_pieces(pieces);
	EACH_ELEMENT(const struct iovec, piece, pieces)
		if (!write_all(fd, piece->iov_base, piece->iov_len))
			return false;
	return true;
}
