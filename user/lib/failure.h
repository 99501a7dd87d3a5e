#pragma once

#include "lib/ringlb.h"

/* Fills in the error, which may be nullptr, sets errno to `code`, and returns false. The format
 * takes %m for that code. */
[[gnu::format(printf, 3, 4)]] bool set_failure(struct ringlb_error *error, int code,
					       const char *format, ...);
