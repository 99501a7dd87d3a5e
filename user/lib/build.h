#pragma once

#include "lib/version.h"

/* For a version whose file was overwritten: one with the same backends, and a ring placed anew over
 * those that had a share. It knows no previous owners. */
struct ringlb *version_rebuild(const struct ringlb *damaged);
