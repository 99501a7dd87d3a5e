/* A view is a base ring, or a migration between two, as health and drains leave it. Each is packed
 * once, and taken over from the previous snapshot if that has it. */
#pragma once

#include "compile/snapshot.h"
#include "state/intent.h"

struct view {
	struct packed_ring *packed;
	bool all_down;
};

/* Those of a snapshot that is being compiled, which holds their rings. */
struct views {
	struct snapshot *new;
	const struct snapshot *previous;
	GHashTable *migrations; /* by pool */
	GError **error;
	/* views_weigh() sets the rest. */
	uint8_t *effective_weights; /* by backend, with 0 for a drained one */
	bool *drained;
	GHashTable *known; /* by the base rings' keys: struct view */
};

/* Call it once every backend has its number, and before any view is asked for. */
void views_weigh(struct views *views, struct numbering *numbering, const GArray *drains);
void views_clear(struct views *views);

/* These return nullptr after an error. `from` is the ring that a migration leaves, or nullptr. */
const struct view *view_of(struct views *views, const struct base_ring *base_ring,
			   const struct base_ring *from);
/* The same ring less the backends whose UDP port is closed, unless that is all of them. */
struct packed_ring *view_around_closed_ports(struct views *views, struct packed_ring *packed);
/* A ring that this backend owns whole, whatever its health. */
struct packed_ring *view_of_one(struct views *views, uint32_t id);
