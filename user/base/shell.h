/* Running an operator's shell command. */
#pragma once

#include <sys/types.h>

#include "base/text.h"

/* Starts it in a process group of its own, whose number it returns; 0 on failure. `variables` are
 * names and values in turn, ended by nullptr. Both of its outputs go to `output`. */
pid_t shell_start(const char *command, const char *const *variables, int output, GError **error);
/* "failed with status 1" or "was killed by signal 9", for what waitpid() gave. */
struct shown show_exit(int status);
