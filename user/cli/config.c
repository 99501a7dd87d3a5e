#include <stdio.h>

#include "cli/command.h"
#include "config/to_json.h"
#include "state/saved.h"

/* A change is saved before it is live, so the state folder knows as much as the controller. */
static bool run(char **arguments, GError **error)
{
	g_autoptr(Intent) intent = saved_load_config(common.state_dir, error);

	if (!intent)
		return false;

	g_autoptr(GBytes) text = config_print(intent->config);

	if (common.json)
		print_json(config_to_json(intent->config));
	else
		fwrite(g_bytes_get_data(text, nullptr), 1, g_bytes_get_size(text), stdout);
	return true;
}

COMMAND(command) = {
	.name = "config",
	.summary = "Print the config in force, in a form that `apply` takes",
	.details = "During a migration that is its target. Drains are not part of it.",
	.group = GROUP_CHANGE,
	.reports = true,
	.run = run,
};
