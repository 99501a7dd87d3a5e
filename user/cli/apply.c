#include "base/text.h"
#include "cli/remote.h"

static char *percent, *over, *guard, *max_unhealthy;
static gboolean force, wait;

/* "25%" and "0.25" are shares. A whole number counts backends. */
static bool add_limit(json_t *request, const char *text, GError **error)
{
	bool is_share = strpbrk(text, "%.");
	uint64_t count = 0;
	double share = 0;

	if (is_share ? !parse_percent(text, &share, nullptr) ||
			       (!strchr(text, '%') && (share *= 100) > 1)
		     : !parse_number(text, 0, UINT16_MAX, &count, nullptr))
		return fail(error,
			    "--max-unhealthy takes a share such as 25%% or a number of backends, "
			    "not \"%s\"",
			    text);
	json_object_set_new(request, "max_unhealthy", json_real(is_share ? share : (double)count));
	json_object_set_new(request, "max_is_share", json_boolean(is_share));
	return true;
}

static bool add_options(json_t *request, GError **error)
{
	double fraction;
	int64_t duration;

	if (percent && over)
		return fail(error, "give --percent or --over, not both");
	if (!over && (guard || max_unhealthy))
		return fail(
			error,
			"--guard and --max-unhealthy watch a timed migration, so they need --over");
	if (percent && parse_percent(percent, &fraction, error))
		json_object_set_new(request, "fraction", json_real(fraction));
	if (over && parse_duration(over, &duration, error) &&
	    add_limit(request, max_unhealthy ? max_unhealthy : "25%", error))
		json_object_set_new(request, "over", json_integer(duration));
	if (guard && json_object_set_new(request, "guard", json_string(guard)) && !*error)
		fail(error, "--guard is not valid UTF-8");
	return !*error;
}

static bool run(char **arguments, GError **error)
{
	g_autoptr(json_t) request = json_pack("{ss sb}", "command", "apply", "force", force);

	if (!add_options(request, error))
		return as_usage(error);
	return report_change(ask_with_config(g_steal_pointer(&request), arguments[0], error),
			     wait ? wait_for_migrations : nullptr, error);
}

COMMAND(command) = {
	.name = "apply",
	.arguments = "CONFIG",
	.summary = "Replace the whole config in one atomic swap, at once or gradually",
	.details = "It returns once the change, or its first step, is live; new backends are "
		   "probed first.\n"
		   "CONFIG may be - for standard input. A share is of the traffic that the change "
		   "moves.",
	.group = GROUP_CHANGE,
	.reports = true,
	.options =
		(const GOptionEntry[]){
			{ "percent", 0, 0, G_OPTION_ARG_STRING, &percent,
			  "Move only this share now; `migrate` moves the rest", "N" },
			{ "over", 0, 0, G_OPTION_ARG_STRING, &over,
			  "Let the controller move it all over this time", "DURATION" },
			{ "wait", 0, 0, G_OPTION_ARG_NONE, &wait,
			  "Follow a timed migration to its end", nullptr },
			{ "guard", 0, 0, G_OPTION_ARG_FILENAME, &guard,
			  "Run this before each step, and roll back if it fails", "COMMAND" },
			{ "max-unhealthy", 0, 0, G_OPTION_ARG_STRING, &max_unhealthy,
			  "Roll back if more of the backends gaining traffic are down (25%)",
			  "N|N%" },
			{ "force", 0, 0, G_OPTION_ARG_NONE, &force,
			  "Even if it breaks connections, or takes healthy backends down",
			  nullptr },
			{ 0 } },
	.run = run,
};
