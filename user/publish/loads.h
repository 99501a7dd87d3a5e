/* The weights and limits by which packets choose a backend; see include/connections.h. */
#pragma once

#include "compile/snapshot.h"
#include "dataplane/store.h"

/* Keeps the arrays, once for the listeners that share one, until the store has laid them out. */
GHashTable *loads_new();
/* Before the store's layout. */
void loads_want(GHashTable *loads, struct store *store, const struct snapshot *snapshot,
		const struct listener_state *listener);
/* After it: the rule's `loads`. */
struct place loads_place(GHashTable *loads, const struct store *store,
			 const struct listener_state *listener);
