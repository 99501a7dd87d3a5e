/* The commands that are known to leave no state on their connection, and so may share one. COMMAND
 * does not say: HIMPORT, which keeps field names for its connection, looks like any other. */
#pragma once

/* The name is in lower case, and a subcommand's is like "object|freq". */
bool is_stateless(const char *name);
