/* What batches of keys cost a cluster. Its memory does not depend on how many there are. */
#pragma once

#include "keytool/layout.h"
#include "keytool/reader.h"

enum { HOT_TEXT = 46, HOT_PER_SLOT = 4 };

/* A tag, or a key that has none. The count is exact while its slot has seen at most HOT_PER_SLOT of
 * them, and never too high. */
struct hot {
	uint64_t count, identity;
	uint32_t length; /* of the whole text, of which the start is kept */
	uint16_t slot;
	bool tagged;
	char text[HOT_TEXT];
};

struct per_batch {
	uint64_t total;
	uint32_t most;
};

struct node_load {
	uint64_t keys;
	uint64_t
		squares; /* of the keys that each batch brings, to tell a real excess from chance */
	uint64_t batch;	 /* the last one that came here */
	uint64_t batch_keys;
};

struct tally {
	const struct shards *shards;
	uint64_t batches;
	struct per_batch keys, slots, nodes;
	uint64_t tagged, unowned; /* keys */
	uint64_t crossing;	  /* batches that must keep to one slot, and do not */
	uint64_t slot_batch[SLOT_COUNT];
	struct hot hot[SLOT_COUNT][HOT_PER_SLOT];
	struct node_load load[];
};

/* Freed with g_free(). */
struct tally *tally_new(const struct shards *shards);
void tally_clear(struct tally *tally);
void tally_add(struct tally *tally, const struct batch *batch);

/* Up to `most` of the `struct hot`s, hottest first, of one primary or (NO_OWNER) of all. */
GPtrArray *tally_hottest(const struct tally *tally, uint16_t owner, uint32_t most);
uint16_t tally_busiest(const struct tally *tally);
/* A primary's keys, over an equal share of them. */
double tally_load(const struct tally *tally, uint16_t owner);
/* The text as it is safe to print, a tag in its braces. */
char *hot_name(const struct hot *hot);
