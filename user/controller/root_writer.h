/* Writes snapshot, backends and interfaces into a root. */
#pragma once

#include "controller/controller.h"

/* The root has the places of its flow tables already. */
bool write_root(struct controller *controller, const struct snapshot *snapshot, struct root *root,
		GError **error);

/* The counters of the service of that name in the live root, or SERVICE_SLOTS. Many look-ups should
 * share the table that service_slots() makes. */
GHashTable *service_slots(const struct root *root);
uint32_t service_slot(GHashTable *slots, const char *name);
