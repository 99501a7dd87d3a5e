#include "cli/remote.h"

static bool set_out(bool out, GError **error)
{
	json_t *request = json_pack("{ss sb ss}", "command", "presence", "out", out, "cause",
				    out ? "out" : "in");

	return report_change(ask_controller(request, error), nullptr, error);
}

static bool go_out(char **arguments, GError **error)
{
	return set_out(true, error);
}

static bool come_in(char **arguments, GError **error)
{
	return set_out(false, error);
}

COMMAND(out_command) = {
	.name = "out",
	.summary = "Take this balancer out of its fleet",
	.details = "Its VIPs are withdrawn, and it keeps forwarding whatever still arrives. That "
		   "lasts across restarts.",
	.group = GROUP_CHANGE,
	.reports = true,
	.run = go_out,
};

COMMAND(in_command) = {
	.name = "in",
	.summary = "Put this balancer back into its fleet",
	.group = GROUP_CHANGE,
	.reports = true,
	.run = come_in,
};
