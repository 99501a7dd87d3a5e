/* What the controller does for each request on its socket. */
#pragma once

#include "control/socket.h"

/* `user` is the controller. */
control_handler serve_request;

/* Stops forwarding for the instance in that folder, with or without its controller. The next `run`
 * then applies its file. Returns the names of the interfaces, as "interfaces". */
json_t *detach_instance(const char *state_dir, GError **error);
