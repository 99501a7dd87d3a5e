/* Reads a client's next command, checks it as Redis would, and hands it to its handler. */
#pragma once

#include "gateway/client.h"

/* Consumes a command, or sets one of the client's flags `needs_input`, `held` and `quitting`. */
void dispatch_next(struct client *client);
