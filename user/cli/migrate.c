#include "base/text.h"
#include "cli/remote.h"

static gboolean wait, force;

static bool migrate(char **arguments, GError **error)
{
	g_autoptr(json_t) request = json_pack("{ss ss* sb}", "command", "migrate", "pool",
					      arguments[1], "force", force);
	bool pause = !g_ascii_strcasecmp(arguments[0], "pause");
	double fraction;

	if (pause || !g_ascii_strcasecmp(arguments[0], "resume"))
		json_object_set_new(request, "pause", json_boolean(pause));
	else if (parse_percent(arguments[0], &fraction, error))
		json_object_set_new(request, "fraction", json_real(fraction));
	else
		return fail_usage(error, "%s, nor `pause` or `resume`", (*error)->message);
	return report_change(ask_controller(g_steal_pointer(&request), error),
			     wait ? wait_for_migrations : nullptr, error);
}

COMMAND(migrate_command) = {
	.name = "migrate",
	.arguments = "PERCENT|pause|resume [POOL]",
	.summary = "Turn the dial of a migration; 100 ends it",
	.details = "Without POOL it turns every migration. Raising the dial never moves a flow "
		   "back. Turning a timed\n"
		   "migration by hand pauses its timer.",
	.group = GROUP_CHANGE,
	.reports = true,
	.options = (const GOptionEntry[]){ { "wait", 0, 0, G_OPTION_ARG_NONE, &wait,
					     "Follow a timed migration to its end", nullptr },
					   { "force", 0, 0, G_OPTION_ARG_NONE, &force,
					     "Even if it leaves no healthy backend", nullptr },
					   { 0 } },
	.run = migrate,
};

static bool rollback(char **arguments, GError **error)
{
	json_t *request = json_pack("{ss ss* sb}", "command", "rollback", "pool", arguments[0],
				    "force", force);

	return report_change(ask_controller(request, error), nullptr, error);
}

COMMAND(rollback_command) = {
	.name = "rollback",
	.arguments = "[POOL]",
	.summary = "Return to the config before, in mid-migration or after it",
	.details = "Without POOL it undoes the migrations under way, or else the last change; each "
		   "further one goes a\n"
		   "change further back, up to 15. A reload or restart does not bring a "
		   "rolled-back file back.",
	.group = GROUP_CHANGE,
	.reports = true,
	.options =
		(const GOptionEntry[]){
			{ "force", 0, 0, G_OPTION_ARG_NONE, &force,
			  "Even if it breaks connections, or takes healthy backends down",
			  nullptr },
			{ 0 } },
	.run = rollback,
};
