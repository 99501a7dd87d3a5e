/* Where members and keys fall on a ring. */
#pragma once

#include "ring/arcs.h"

enum { BALANCED_POINTS = 64, KETAMA_POINTS = 160 }; /* the defaults for `points` */

/* Owners are indexes into `members`, whose order changes nothing else. Fails with EINVAL if no
 * weight is above 0, and with ERANGE unless that makes from 1 to MAX_RING_POINTS points. */
struct ring *ring_build(enum ring_kind kind, uint32_t points, const struct ring_member *members,
			uint32_t count);

/* Where a key, such as a URL, falls on a ring of that kind. */
uint32_t ring_position(enum ring_kind kind, const void *key, size_t size);
