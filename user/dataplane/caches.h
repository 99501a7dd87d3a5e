/* The caches of include/cache.h. Each exists only while a rule uses it. */
#pragma once

#include "dataplane/maps.h"

/* Makes those that a root which is not live yet needs, and gives it their seed. */
bool caches_reserve(struct dataplane *dataplane, struct root *root, GError **error);
/* Frees those that the live root does not need. */
void caches_collect(struct dataplane *dataplane);
