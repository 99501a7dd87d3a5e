/* Snapshot is everything that decides where packets go, at one moment: each listener with its
 * transition. It is built whole for each swap, and borrows what has not changed from the one
 * before. */
#pragma once

#include "compile/base_ring.h"
#include "compile/transition.h"
#include "state/intent.h"

/* A listener, or the part of its ports that has one past. */
struct listener_state {
	struct listener at;
	enum forward forward;
	enum steer steer;
	struct ring_transition *transition;
	/* These are NULL in snapshot that was read from the kernel. */
	const struct service *service;
	struct base_ring *base_ring;
	struct base_ring *from; /* during a migration */
	uint16_t slot_zero;	/* the port */
	bool all_down;
	bool to_one_node;
};

struct snapshot {
	struct config *config;
	GArray *listeners;				     /* by address, protocol and port */
	GHashTable *base_rings, *packed_rings, *transitions; /* by key; these hold the references */
	GPtrArray *base_ring_list;
	GPtrArray *problems; /* sentences */
};

#define EACH_LISTENER(listener, snapshot)                                                          \
	for (struct listener_state *listener = (void *)(snapshot)->listeners->data;                \
	     listener < (struct listener_state *)(void *)(snapshot)->listeners->data +             \
				(snapshot)->listeners->len;                                        \
	     listener++)

#define EACH_BASE_RING(base_ring, snapshot)                                                        \
	for (struct base_ring * base_ring, **next_ = (void *)(snapshot)->base_ring_list->pdata,    \
					   **end_ = next_ + (snapshot)->base_ring_list->len;       \
	     next_ < end_ && (base_ring = *next_); next_++)

struct snapshot *snapshot_new(void);
void snapshot_free(struct snapshot *snapshot);
typedef struct snapshot Snapshot;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Snapshot, snapshot_free)

/* From the live root. */
struct snapshot *snapshot_adopt(struct store *store, const struct dataplane *dataplane,
				GError **error);

void snapshot_sort(struct snapshot *snapshot);
/* The first that shares a port with the listener, and the next after it; NULL when there is none.
 */
struct listener_state *snapshot_overlap(const struct snapshot *snapshot, const struct listener *at,
					const struct listener_state *after);
struct listener_state *snapshot_find(const struct snapshot *snapshot, const struct address *address,
				     uint8_t protocol, uint16_t port);
bool snapshot_has_vip(const struct snapshot *snapshot, const struct address *address);

bool snapshot_has_base_ring(const struct snapshot *snapshot, const struct base_ring *base_ring);
/* Each transition once. A draft has none. */
GPtrArray *snapshot_transitions(const struct snapshot *snapshot);
/* Whether any transition has something to settle or release. */
bool snapshot_is_due(const struct snapshot *snapshot, const struct backends *backends, uint32_t now,
		     uint32_t quiet_since);
/* Notes that these backends are still named, so that the gc under way spares them. */
void snapshot_name_backends(const struct snapshot *snapshot, struct backends *backends);
