/* Reports from the kernel's maps and the state folder alone, whether or not a controller runs. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* As `status` gives it, with health as it was last published. */
json_t *offline_status(const char *state_dir, GError **error);
/* An array of struct vip. Sets *why_not to the reason for those that are not served. */
GArray *offline_vips(const char *state_dir, const char **why_not, GError **error);
