/* Judges a compiled change by the health of its backends, before it is published. */
#pragma once

#include "backends/monitor.h"
#include "backends/precheck.h"
#include "control/outcome.h"

/* Refuses a snapshot that would take a service's last healthy backend. */
bool keeps_services_up(const struct monitor *monitor, const struct snapshot *snapshot,
		       GError **error);
/* Warns of the backends that were probed for it and are down, and of its clusters that cannot be
 * read. */
void warn_of_failures(const struct monitor *monitor, const struct precheck *precheck,
		      const struct snapshot *snapshot, struct outcome *outcome);
