#include "cli/command.h"
#include "controller/daemon.h"

static gboolean force;

static bool run(char **arguments, GError **error)
{
	return daemon_run(common.state_dir, arguments[0], force, error);
}

COMMAND(command) = {
	.name = "run",
	.arguments = "CONFIG",
	.summary = "Run the controller: attach XDP, or adopt what is forwarding",
	.details = "It stays in the foreground, and forwarding outlives it. After a restart the "
		   "saved state comes\n"
		   "back, command-line changes included, unless CONFIG has changed meanwhile. "
		   "SIGHUP applies CONFIG again.",
	.group = GROUP_RUN,
	.options = (const GOptionEntry[]){ { "force", 0, 0, G_OPTION_ARG_NONE, &force,
					     "Apply a changed file even if that breaks connections",
					     nullptr },
					   { 0 } },
	.run = run,
};
