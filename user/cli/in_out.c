#include "cli/remote.h"

static int set_out(bool out)
{
	g_autoptr(GError) error = NULL;
	json_t *result = ask_controller(json_pack("{ss sb ss}", "command", "presence", "out", out,
						  "cause", out ? "out" : "in"),
					&error);

	return report_change(result, error);
}

static int go_out(char **arguments)
{
	return set_out(true);
}

static int come_in(char **arguments)
{
	return set_out(false);
}

static const struct command out_command = {
	.name = "out",
	.summary = "Take this balancer out of its fleet",
	.details = "Its VIPs are withdrawn, and it keeps forwarding whatever still arrives. That "
		   "lasts across restarts.",
	.group = GROUP_CHANGE,
	.reports = true,
	.run = go_out,
};
COMMAND(out_command);

static const struct command in_command = {
	.name = "in",
	.summary = "Put this balancer back into its fleet",
	.group = GROUP_CHANGE,
	.reports = true,
	.run = come_in,
};
COMMAND(in_command);
