/* Puts back what `receive` set up, as soon as something else removes it. */
#pragma once

#include "base/error.h"

/* Returns only if it cannot go on. */
void receive_watch(const char *state_dir, GError **error);
