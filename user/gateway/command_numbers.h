/* A number for each command's name, under which it is counted. Unlike a command's spec, it stays
 * the same when the catalog is read again. Any thread may call these. */
#pragma once

#include <stdint.h>

/* Unknown commands, and any past the limit, count as OTHER_COMMAND. */
enum { NO_COMMAND, OTHER_COMMAND, MAX_COMMAND_NUMBERS = 1024 };

uint16_t command_number(const char *name);
/* nullptr for NO_COMMAND, and for a number that is not in use. */
const char *command_name(uint16_t number);
