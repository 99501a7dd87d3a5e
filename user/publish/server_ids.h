/* Makes the tables of include/quic.h, for the listeners whose backends have a `quic_id`. */
#pragma once

#include "compile/snapshot.h"
#include "dataplane/store.h"

/* Wants the snapshot's tables from the store, and returns them by listener. They must outlast the
 * store's layout. */
GHashTable *server_ids_want(struct dataplane *dataplane, struct store *store,
			    const struct snapshot *snapshot, GError **error);
/* Gives the rule its listener's table, if there is one. */
void server_ids_fill(GHashTable *tables, const struct store *store,
		     const struct listener_state *listener, struct rule *rule);
