/* The primaries that a key design is judged against, and tags that spread over them. */
#pragma once

#include "redis/topology.h"

/* Primaries are numbered in the order of their first slots. */
struct shards {
	uint32_t count;
	uint16_t owners[SLOT_COUNT]; /* or NO_OWNER */
	struct shard {
		struct shown name;
		uint32_t slots;
	} shard[];
};

/* Both are freed with g_free(). This one splits the slots as `redis-cli --cluster create` does. */
struct shards *shards_even(uint32_t count);
struct shards *shards_of(const struct topology *topology);

struct tag {
	char text[6];
	uint16_t slot;
};

/* `each` tags for every primary: one for each in turn, then a second for each, and so on. A
 * primary's tags are spaced over its slots, so that a reshard takes a fair part of them. */
struct tag *shards_tags(const struct shards *shards, uint32_t each, GError **error);
