/* How two versions of a part of a config differ, setting by setting. */
#pragma once

#include "config/config.h"

/* Each returns phrases such as "`health: http` from /healthz to /ready". A pool's leave out its
 * backends, and a service's its `deny`. */
GPtrArray *settings_differences(const struct settings *old, const struct settings *new);
GPtrArray *pool_differences(const struct pool *old, const struct pool *new);
GPtrArray *backend_differences(const struct backend *old, const struct backend *new);
GPtrArray *service_differences(const struct service *old, const struct service *new);

/* Whether the two ask their backends the same. */
bool pools_check_alike(const struct pool *a, const struct pool *b);
