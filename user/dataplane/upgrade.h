/* Takes over from the last release, whose maps have another layout. Only that one step is kept. */
#pragma once

#include "dataplane/maps.h"

#define RELEASED_LAYOUT 1

/* New maps that mean what that program's do. Rings and flow entries are shared and the rest is
 * copied, so old and new programs can forward side by side while interfaces change over. Nothing
 * that the old program reads is changed. */
struct dataplane *dataplane_upgrade(int program, GError **error);
