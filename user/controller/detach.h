#pragma once

#include "base/error.h"
#include "base/json.h"

/* Stops forwarding for the instance in that folder, with or without its controller. The next `run`
 * then applies its file. Returns the names of the interfaces, as "interfaces". */
json_t *detach_instance(const char *state_dir, GError **error);
