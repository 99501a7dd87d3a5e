/* Where the arrays of rings and filters live in the kernel. Equal ones are kept once, however many
 * rules use them. The smallest are copied into each root. The others share arenas, which never
 * change once filled: a swap adds at most two. */
#pragma once

#include "compile/source_filter.h"
#include "dataplane/maps.h"

struct store;

struct store *store_new(struct dataplane *dataplane);
void store_free(struct store *store);

/* To lay a root out: want each ring, lay them out, then ask for their places. nullptr is no ring.
 */
void store_want(struct store *store, const struct packed_ring *packed);
/* The root's first `near_count` words stay as they are. */
bool store_lay_out(struct store *store, struct root *root, GError **error);
struct ring_place store_place(const struct store *store, const struct packed_ring *packed);
/* The same for a single array. Rings get the room in the root first. */
void store_want_blob(struct store *store, const struct blob *blob);
struct place store_blob_place(const struct store *store, const struct blob *blob);

/* The same for a filter. */
void store_want_filter(struct store *store, const struct source_filter *filter);
struct filter store_filter(const struct store *store, const struct source_filter *filter);

/* Frees the arenas that the live root does not use. */
void store_collect(struct store *store);

/* A copy of words from the live root or its arenas. */
uint32_t *store_read(const struct dataplane *dataplane, struct place place, size_t count,
		     GError **error);

struct ring_memory {
	uint64_t in_root;   /* part of the root's fixed size */
	uint64_t in_arenas; /* what the kernel allocated for them */
	uint32_t arenas;
};

struct ring_memory store_memory(const struct dataplane *dataplane);
