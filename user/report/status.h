/* Reports. docs/commands.md describes their members. */
#pragma once

#include "controller/controller.h"

json_t *status_report(const struct controller *controller);
/* The migrations under way, for a progress bar. */
json_t *migrations_report(const struct controller *controller);
/* How far a backend is from having no flows. */
json_t *drain_report(const struct controller *controller, const char *pool,
		     const struct endpoint *at);
