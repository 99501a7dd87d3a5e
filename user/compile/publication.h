/* What a service's published file says: who owns each key now, and who owned it before.
 *
 * The past is kept by cause, since the causes overlap in time. A change of config starts it afresh,
 * and all the steps of a migration count as one such change. Drains and health each add only the
 * state before their own latest change, so a backend that flaps hides nothing that came earlier. */
#pragma once

#include "compile/base_ring.h"
#include "compile/packed_ring.h"

enum change_cause { CAUSE_CONFIG, CAUSE_DRAIN, CAUSE_HEALTH, CAUSES };

/* Gives each key an owner. The kinds of ring hash keys differently, so a migration from one to the
 * other cannot be one ring: a key goes by rings[0] if its position there is below `cut`, and else
 * by rings[1]. At other times the two are the same. */
struct key_map {
	struct keyed_ring {
		struct packed_ring *packed;
		enum ring_kind kind;
	} rings[2];
	uint64_t cut;
	enum change_cause cause; /* of the change that replaced it */
};

struct publication {
	struct key_map maps[1 + CAUSES]; /* the live one, then earlier ones from the newest */
	uint32_t map_count;
	/* What the live map was made from: a hash for each cause, and the migration's cut. */
	uint64_t inputs[CAUSES], progress;
};

/* What a publication is to lead to. */
struct publication_step {
	struct key_map live;
	const struct base_ring *base_ring, *from; /* `from` only during a migration */
	struct keyed_ring from_ring;		  /* `from`, as health leaves it */
	uint64_t progress;			  /* of the migration, up to RING_SIZE */
	/* These three are by backend's number. */
	const GArray *backends;
	const uint8_t *effective_weights;
	const bool *drained;
};

static inline struct key_map key_map_of(struct keyed_ring ring)
{
	return (struct key_map){ { ring, ring }, RING_SIZE };
}

/* `old` may be nullptr. */
struct publication *publication_advance(const struct publication *old,
					const struct publication_step *step, GError **error);
/* Takes references to the map's rings. */
void publication_append(struct publication *publication, struct key_map map);
void publication_free(struct publication *publication);
