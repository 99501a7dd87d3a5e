/* Moves links' bytes: writes the commands that are queued, and matches replies with their parts. */
#pragma once

#include "gateway/link.h"

/* Starts to connect, unless link->error already says why not. Its parts hear of a failure. */
void link_connect(struct link *link);
/* Writes what this turn has queued, and frees the links that were closed. */
void links_flush(struct worker *worker);
