#pragma once

#include "config/config.h"

/* Whether a service's other keys suit its `listen` and `publish`. Sets *key to the one at fault. */
bool check_publish(const struct service *service, const char **key, GError **error);
