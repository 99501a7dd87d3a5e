/* A ring whose owners are backends' numbers, together with the arrays that a data path searches.
 * It never changes, and is shared by reference count. */
#pragma once

#include "compile/backend_list.h"
#include "ring/ring.h"

/* An array of words. Publishers store arrays with equal hashes once. */
struct blob {
	XXH128_hash_t hash;
	const uint32_t *words;
	uint32_t size;
	void *memory; /* that holds the words */
};

struct blob blob_of(void *memory, const uint32_t *words, uint32_t size);

struct packed_ring {
	struct ring *ring;
	struct blob points;  /* as include/search.h describes them; empty in a table of slots */
	struct blob owners;  /* what the points, or the slots, name */
	uint32_t bits;	     /* of the points' index */
	struct blob members; /* see packed_ring_members() */
	GHashTable *shares;  /* see packed_ring_share() */
};

/* Each takes the ring, which may be nullptr after a failure. */
struct packed_ring *packed_ring_new(struct ring *ring, GError **error);
struct packed_ring *packed_ring_of_slots(struct ring *ring, GError **error);
struct packed_ring *packed_ring_of_one(uint32_t owner, GError **error);

/* These three take nullptr for no ring. */
struct packed_ring *packed_ring_ref(struct packed_ring *packed);
void packed_ring_unref(struct packed_ring *packed);
/* Every owner, at least once. */
const uint32_t *packed_ring_owners(const struct packed_ring *packed, size_t *count);
/* The number of owners, and then each once, in rising order. Not for a table of slots. */
const struct blob *packed_ring_members(struct packed_ring *packed);

bool packed_ring_has_owner_up(const struct packed_ring *packed, const GArray *backends);
/* From 0 to 1. */
double packed_ring_share(struct packed_ring *packed, uint32_t owner);
