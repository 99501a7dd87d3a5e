/* One version of a ring, as lookups see it. Only the tables' words stay in a mapped file, where
 * somebody could overwrite them. All else is private, so a lookup can check each word before use.
 */
#pragma once

#include <netinet/in.h>
#include <stdatomic.h>

#include "lib/format.h"
#include "ring/arcs.h"

enum { SLICE_SHIFT = 16, SHARED_SLICE = UINT8_MAX };

struct search_table {
	const uint32_t *words; /* see include/search.h */
	uint32_t bits, word_count;
	enum ring_kind kind;
	uint32_t owner_count;
	const struct ringlb_backend **owners; /* one more than the count; nullptr is nobody */
	/* In a small ring, the owner of each slice of positions that has only one. Else nullptr. */
	uint8_t *slices;
};

/* See struct file_map. */
struct table_pair {
	uint64_t cut;
	struct search_table first, second;
};

struct backend_record {
	struct ringlb_backend public;
	union {
		struct sockaddr_in ipv4;
		struct sockaddr_in6 ipv6;
	} socket;
	char address[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

struct ringlb {
	struct table_pair maps[FILE_MAPS]; /* the live one first */
	bool is_wide; /* it is one ketama ring, and the processor can do as lib/wide.h asks */
	uint32_t map_count;
	uint32_t count, live_count; /* of all backends, and of those with a share */
	uint32_t points;
	uint64_t generation;
	struct backend_record *backends;
	char *texts; /* that they point into */
	struct search_table tables[FILE_TABLES];

	void *words;			/* of a ring that was built in memory */
	struct file_mapping *file;	/* of one that was not */
	struct file_follower *follower; /* or nullptr */

	/* Threads write this, so it keeps clear of the cache lines that lookups read. */
	alignas(64) atomic_size_t references;
};

/* With one reference, and blank backends. Fails with ENOMEM. */
struct ringlb *version_new(uint32_t count, size_t texts_size);
void version_unref(struct ringlb *ring);

void record_set_socket(struct backend_record *record, const struct address *address, uint16_t port);
/* `indexes` has the backend of each owner; with nullptr, owner N is backend N. */
bool table_set_owners(struct search_table *table, const struct ringlb *ring,
		      const uint32_t *indexes);

/* Prepares the quicker ways to look a key up, once the maps are set. */
void version_tune(struct ringlb *ring);

/* The file's bytes must outlive the result. */
struct ringlb *version_of_file(const struct file_parts *parts);
