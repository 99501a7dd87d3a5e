/* A packed ring is a ring whose owners are numbers for the kernel, with its packed form. It never
 * changes, and is shared by reference count. */
#pragma once

#include "backends/backends.h"
#include "dataplane/store.h"
#include "ring/ring.h"

struct packed_ring {
	struct ring *ring;
	struct blob *points; /* NULL in a table of slots */
	struct blob *owners;
	uint32_t bits;
	GHashTable *shares; /* see packed_ring_share() */
};

/* Each takes the ring, which may be NULL after a failure. */
struct packed_ring *packed_ring_new(struct store *store, struct ring *ring, GError **error);
struct packed_ring *packed_ring_of_slots(struct store *store, struct ring *ring, GError **error);
struct packed_ring *packed_ring_of_one(struct store *store, uint32_t owner, GError **error);
/* From the live root. */
struct ring *ring_in_kernel(const struct dataplane *dataplane, const struct ring_place *place,
			    GError **error);

/* These take NULL for no packed ring. */
struct packed_ring *packed_ring_ref(struct packed_ring *packed);
void packed_ring_unref(struct packed_ring *packed);
typedef struct packed_ring PackedRing;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PackedRing, packed_ring_unref)
void packed_ring_want(struct store *store, const struct packed_ring *packed);
struct ring_place packed_ring_place(const struct packed_ring *packed);
bool packed_ring_is_near(const struct packed_ring *packed);
/* Every owner, at least once. */
const uint32_t *packed_ring_owners(const struct packed_ring *packed, size_t *count);

bool packed_ring_has_owner_up(const struct packed_ring *packed, const struct backends *backends);
/* From 0 to 1. */
double packed_ring_share(struct packed_ring *packed, uint32_t owner);
