#include "cli/remote.h"

static void print_plan(const json_t *result)
{
	if (!json_get_flag(result, "changed")) {
		say("The config is unchanged, so `apply` would do nothing.");
		return;
	}
	say("`apply` would:");
	say_each(json_object_get(result, "changes"), "  ");
	print_moves(result, "would get a new backend");
	if (json_get_number(result, "moved") == 0)
		say("No flow would get a new backend.");
	say_each(json_object_get(result, "breaks"), "It needs --force: ");
}

static bool run(char **arguments, GError **error)
{
	g_autoptr(json_t) result =
		ask_with_config(json_pack("{ss}", "command", "plan"), arguments[0], error);

	return print_result(result, print_plan);
}

COMMAND(command) = {
	.name = "plan",
	.arguments = "CONFIG",
	.summary = "Show what `apply` would change, and the exact share of flows that would move",
	.details = "Open connections keep their backends; the share is that of new ones. `ring "
		   "diff` compares two\n"
		   "files without a controller.",
	.group = GROUP_CHANGE,
	.reports = true,
	.run = run,
};
