/* Who may connect from another host.
 *
 * Redis in protected mode, with no password, serves only loopback. A gateway on the same host would
 * open it to everyone, so it asks such nodes about their mode, and refuses as they would. */
#pragma once

#include "gateway/client.h"

/* For a new client. It dispatches nothing until the check is done, and is closed if it fails. */
void access_check(struct client *client);
