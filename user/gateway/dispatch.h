/* Reads a client's next command, checks it as Redis would, and hands it to its handler. */
#pragma once

#include "gateway/client.h"

/* Consumes a command, or leaves the client needs_input, held or quitting. */
void dispatch_next(struct client *client);
