/* Moves upstreams' bytes: writes the commands that are queued, and matches replies with their
 * parts. */
#pragma once

#include "gateway/upstream.h"

/* Starts to connect, unless upstream->error already says why not. Its parts hear of a failure. */
void upstream_connect(struct upstream *upstream);
/* Writes what this turn has queued, and frees the upstreams that were closed. */
void upstreams_flush(struct worker *worker);
