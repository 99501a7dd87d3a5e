/* From a pool to the members of a ring. */
#pragma once

#include "config/config.h"

/* Sorted by key. It borrows from the pool, which must outlive it. */
struct members {
	const struct pool *pool;
	uint32_t count;
	uint64_t weight; /* of them all */
	struct ring_member *ring;
	const struct backend **backends; /* backends[N] is ring[N] */
};

/* The backends that have every label in `require` (which may be nullptr), those of weight 0 too. */
struct members *members_select(const struct pool *pool, char **require);
/* Sets the weights on the ring. A backup's is 0, unless no other member has one. */
void members_weigh(struct members *members);
/* The same members, to place with weights for the backups alone; nullptr if there are none. */
struct members *members_backups(const struct members *members);
void members_free(struct members *members);
typedef struct members Members;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Members, members_free)

/* The ring that the pool's `ring` and `points` give them. Its owners are below members->count. */
struct ring *members_place(const struct members *members, GError **error);
