/* A controller that goes as far as probing, on maps of its own, and never attaches or saves. So the
 * doctor judges by the real controller's rules, whether or not one is running. */
#pragma once

#include "controller/controller.h"

/* Takes the intent, whose config must not be shared. */
struct controller *dry_run_new(const char *state_dir, struct intent *intent, GError **error);
/* Lines the backends up, and waits for their next hops and first probes. */
bool dry_run_probe(struct controller *controller, GError **error);
