/* The second step of the balanced ring, which makes every share right. */
#pragma once

#include "ring/cells.h"

/* Ratios are fixed-point numbers. */
#define RATIO_BITS 30
#define ONE (INT64_C(1) << RATIO_BITS)

/* Spreads the field, then moves the cells' starts until each owner holds its target, in fine
 * positions, to within 0.05%. With too few points for that, it comes as close as it can. Cells may
 * end up empty. `speeds` are as for field_spread(), and get changed. Returns false if memory runs
 * out. */
bool calibrate(struct field *field, uint32_t owners, const uint64_t *targets, uint64_t *speeds);
