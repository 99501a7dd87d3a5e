/* Reads the live root back into a snapshot, for a controller that starts and for commands that run
 * without one. */
#pragma once

#include "compile/snapshot.h"
#include "dataplane/maps.h"

/* An empty one if there is no root yet. It has no config, services or base rings. */
struct snapshot *root_read(const struct dataplane *dataplane, GError **error);

/* The number of the service of that name in a root, or SERVICE_SLOTS. Many look-ups should share
 * the table that service_slots() makes. */
GHashTable *service_slots(const struct root *root);
uint32_t service_slot(GHashTable *slots, const char *name);
