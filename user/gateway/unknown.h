/* Commands that the catalog lacks. None is ever sent to a node, since nothing says where it belongs
 * or what it does to a connection. A node is asked about it instead: it may be new, or have got its
 * name from rename-command, which COMMAND does not show. */
#pragma once

#include "gateway/catalog.h"

/* The spec of a command that is known to be renamed, or nullptr. */
const struct command_spec *renamed_spec(const struct client *client, const struct redis_call *call);
/* The spec is nullptr, or a command that lacks this subcommand. */
handler handle_unknown;
