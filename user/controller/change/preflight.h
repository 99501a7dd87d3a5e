/* What a config asks of this host, and of the connections that are open. */
#pragma once

#include "controller/controller.h"

/* Refuses a config that cannot work here. */
bool preflight(struct controller *controller, const struct config *config, GError **error);

/* Adds a sentence to the result's "breaks" for each change that cannot keep connections. */
void find_breaks(const struct controller *controller, const struct config *config, json_t *result);
