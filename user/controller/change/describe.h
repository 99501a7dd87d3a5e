/* Says what a change does. */
#pragma once

#include "controller/controller.h"

/* Adds sentences to the result's "changes". Returns them in short, on one line. */
char *describe_changes(const struct config *old, const struct config *new, json_t *result);

/* Adds "services", with the exact share of each one's flows that the new snapshot moves and the
 * least that had to, and "moved", the largest of those. */
void describe_moves(const struct controller *controller, const struct snapshot *new,
		    json_t *result);
