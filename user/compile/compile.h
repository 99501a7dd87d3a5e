/* From the wanted state to a snapshot: place the rings, splice migrations, fail over around
 * unhealthy backends, and work out which arcs change owner. It is a pure function of its input. */
#pragma once

#include "compile/snapshot.h"
#include "state/intent.h"

enum compile_depth {
	COMPILE_DRAFT, /* listeners, base rings and backends' numbers, but no transitions */
	COMPILE_PLAN,  /* also the live rings, as if no flow were open */
	COMPILE_LIVE,
};

struct compile_input {
	enum compile_depth depth;
	const struct intent *intent;
	struct conditions conditions; /* health and the time */
	GHashTable *topologies;	      /* struct known_topology, by pool name; may be nullptr */
	const struct snapshot *previous;
	const struct snapshot *draft; /* or nullptr; its base rings need not be placed again */
};

/* The backends that `previous` and `draft` name must be in the input's list. The snapshot's list
 * has those, and the new ones. */
struct snapshot *compile(const struct compile_input *input, GError **error);
