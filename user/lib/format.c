#include "lib/format.h"

#include <errno.h>

#include "lib/failure.h"
#include "ring/arcs.h"
#include "search.h"
#include "xxh.h"

/* The index must run through all the points in order, and each bucket's points must rise. */
static bool words_are_sound(const uint32_t *words, const struct file_table *table)
{
	uint32_t buckets = 1U << table->bits, bits = table->bits, highest = 0, falls = 0;
	bool sorted = true;

	for (uint32_t bucket = 0; bucket < buckets; bucket++)
		sorted &= words[bucket] <= words[bucket + 1];
	if (!sorted || words[0] != buckets || words[buckets] != table->word_count - 1 ||
	    words[1] == buckets || words[buckets + 1] >> bits)
		return false;
	for (uint32_t i = buckets + 1; i < table->word_count; i++) {
		highest = MAX(highest, search_owner(words[i], bits));
		falls += i > buckets + 1 && words[i] >> bits <= words[i - 1] >> bits;
	}
	/* Counting the falls that open a bucket is faster than a loop over each bucket's points. */
	for (uint32_t bucket = 1; bucket < buckets; bucket++) {
		uint32_t before = MIN(words[bucket], table->word_count - 1);

		falls -= (before < words[bucket + 1]) &
			 (words[before + 1] >> bits <= words[before] >> bits);
	}
	return !falls && highest < table->owner_count;
}

static bool parse_table(const char *bytes, struct file_parts *parts, uint32_t number)
{
	const struct file_header *header = &parts->header;
	const struct file_table *table = &header->tables[number];
	uint64_t words = (uint64_t)table->word_count + SEARCH_WINDOW + table->owner_count;

	if (table->kind > RING_KETAMA || !table->bits || table->bits > 30 ||
	    table->word_count < (1U << table->bits) + 2 || table->owner_count > FILE_BACKENDS + 1 ||
	    table->offset % sizeof(uint32_t) || table->offset > header->size ||
	    words > (header->size - table->offset) / sizeof(uint32_t))
		return false;
	parts->words[number] = (const void *)(bytes + table->offset);
	parts->owners[number] = parts->words[number] + table->word_count + SEARCH_WINDOW;
	for (uint32_t i = 0; i < table->owner_count; i++)
		if (parts->owners[number][i] >= header->backend_count &&
		    parts->owners[number][i] != FILE_NOBODY)
			return false;
	return words_are_sound(parts->words[number], table);
}

static bool parse_backends(const char *bytes, struct file_parts *parts)
{
	const struct file_header *header = &parts->header;
	uint64_t names = sizeof(*header) + header->backend_count * sizeof(struct file_backend);

	if (header->backend_count > FILE_BACKENDS || !header->names_size ||
	    names + header->names_size > header->size || bytes[names + header->names_size - 1])
		return false;
	parts->backends = (const void *)(bytes + sizeof(*header));
	parts->names = bytes + names;
	for (uint32_t i = 0; i < header->backend_count; i++)
		if (parts->backends[i].name >= header->names_size ||
		    parts->backends[i].positions > RING_SIZE)
			return false;
	return true;
}

static bool parse_parts(const char *bytes, struct file_parts *parts)
{
	const struct file_header *header = &parts->header;

	if (!header->map_count || header->map_count > FILE_MAPS ||
	    header->table_count > FILE_TABLES || !parse_backends(bytes, parts))
		return false;
	for (const struct file_map *map = header->maps; map < header->maps + header->map_count;
	     map++)
		if (MAX(map->tables[0], map->tables[1]) >= header->table_count ||
		    map->cut > RING_SIZE)
			return false;
	for (uint32_t number = 0; number < header->table_count; number++)
		if (!parse_table(bytes, parts, number))
			return false;
	return true;
}

static bool damaged(struct ringlb_error *error, const char *path, const char *why)
{
	return set_failure(error, EBADMSG,
			   "%s is damaged: %s; a running controller writes it again", path, why);
}

bool file_parse(const char *path, const void *bytes, size_t size, struct file_parts *parts,
		struct ringlb_error *error)
{
	struct file_header *header = &parts->header;

	*header = (struct file_header){};
	if (!size)
		return damaged(error, path, "it is empty");
	memcpy(header, bytes, MIN(size, sizeof(*header)));
	if (memcmp(header->magic, FILE_MAGIC, sizeof(header->magic)) != 0)
		return set_failure(error, EBADMSG,
				   "%s is not a published ring; name the file in a service's "
				   "`publish`",
				   path);
	if (header->version > FILE_VERSION)
		return set_failure(error, ENOTSUP,
				   "%s has format version %u, and this libringlb reads version %d; "
				   "upgrade it",
				   path, header->version, FILE_VERSION);
	if (size < sizeof(*header) || size != header->size)
		return damaged(error, path, "its size is wrong");
	if (!header->version || XXH3_64bits((const char *)bytes + FILE_CHECKED_FROM,
					    size - FILE_CHECKED_FROM) != header->checksum)
		return damaged(error, path, "its checksum is wrong");
	return parse_parts(bytes, parts) || damaged(error, path, "its parts do not fit together");
}
