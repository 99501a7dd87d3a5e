/* The layout of a published ring, which docs/library.md describes. Numbers are little-endian. A
 * change that an older reader would misread needs a new FILE_VERSION. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "address.h"
#include "lib/ringlb.h"

#define FILE_MAGIC "\x89ringlb\n"

enum { FILE_VERSION = 1, FILE_MAPS = 4, FILE_TABLES = 2 * FILE_MAPS, FILE_BACKENDS = 1 << 17 };

constexpr uint32_t FILE_NOBODY = UINT32_MAX;

/* A ring as include/search.h describes it. After its words come SEARCH_WINDOW of padding, and then
 * for each of its owners the index of a backend, or FILE_NOBODY. */
struct file_table {
	uint64_t offset;
	uint32_t kind; /* enum ring_kind, which decides how keys are hashed */
	uint32_t bits, word_count, owner_count;
};

/* Gives each key an owner: by the first table if its position there is below `cut`, and else by the
 * second. Only a migration between two kinds of ring needs a second. */
struct file_map {
	uint64_t cut;
	uint16_t tables[2];
	uint32_t cause; /* for the controller: what replaced it */
};

struct file_backend {
	struct address address;
	uint64_t positions; /* that it owns, of 2^32 */
	uint64_t pool;	    /* for the controller: a hash of its pool's name */
	uint32_t weight;
	uint32_t name; /* the offset of its text among the names */
	uint16_t port;
	uint8_t up;
	uint8_t effective_weight; /* for the controller: how far its slow start has come */
	uint32_t unused;
};

/* After it come the backends, their names, and the tables' words. */
struct file_header {
	char magic[8];
	uint32_t version;
	uint32_t unused;
	uint64_t current;  /* the generation, until the file is replaced; then 0 */
	uint64_t checksum; /* XXH3 of all that follows it */
	uint64_t size, generation;
	uint32_t backend_count, names_size;
	uint16_t map_count, table_count;
	uint32_t points;		 /* the pool's `points` */
	struct file_map maps[FILE_MAPS]; /* the live one, then earlier ones from the newest */
	struct file_table tables[FILE_TABLES];
	uint64_t inputs[4]; /* for the controller: what the live map was made from */
};

static_assert(sizeof(struct file_header) == 352 && sizeof(struct file_backend) == 48);

constexpr size_t FILE_CHECKED_FROM = offsetof(struct file_header, size);

/* The parts of a file. Its header is a copy, so the offsets in it stay as they were checked. */
struct file_parts {
	struct file_header header;
	const struct file_backend *backends;
	const char *names;
	const uint32_t *words[FILE_TABLES], *owners[FILE_TABLES];
};

/* Checks all of a file's bytes, which must be aligned to 8. Errors cite `path`. */
bool file_parse(const char *path, const void *bytes, size_t size, struct file_parts *parts,
		struct ringlb_error *error);
