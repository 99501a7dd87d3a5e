#pragma once

#include "base/error.h"
#include "base/json.h"
#include "publish/files.h"

/* Stops forwarding for the instance in that folder, with or without its controller. The next `run`
 * then applies its file. Returns the names of the interfaces, as "interfaces". */
/* It deletes the published files too. `files` is nullptr if no controller is running. */
json_t *detach_instance(const char *state_dir, struct file_publisher *files, GError **error);
