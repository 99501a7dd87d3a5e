/* Writes a snapshot into a root, with what XDP needs to know of this host. */
#pragma once

#include "backends/backends.h"
#include "dataplane/store.h"

struct root_source {
	const struct snapshot *snapshot;
	const struct backends *backends; /* their next hops, and the interfaces */
};

/* The root has the places of its flow tables already. */
bool write_root(struct dataplane *dataplane, struct store *store, const struct root_source *source,
		struct root *root, GError **error);
