#include "cli/command.h"
#include "compile/snapshot.h"
#include "report/offline.h"

/* Reports on one VIP, or with nullptr on all. It reads the BPF maps and never asks the controller,
 * which may be restarting or busy. */
static json_t *judge(const struct address *wanted, GError **error)
{
	const char *why_not;
	g_autoptr(GArray) vips = offline_vips(common.state_dir, &why_not, error);
	g_autoptr(json_t) list = json_array();
	bool ready = true;

	if (!vips)
		return nullptr;
	EACH_ELEMENT(const struct vip, vip, vips) {
		if (wanted && !address_equal(wanted, &vip->address))
			continue;
		ready &= vip->served;
		json_append(list, "{ss sb ss?}", "address", show_address(&vip->address).text,
			    "ready", vip->served, "reason", vip->served ? nullptr : why_not);
	}
	if (json_array_size(list))
		return json_pack("{sb sO}", "ready", ready, "vips", list);
	return fail_null(error, "no service listens on %s; `ringlb status` lists the VIPs",
			 wanted ? show_address(wanted).text : "any address");
}

static void print_verdicts(const json_t *report)
{
	EACH_JSON(vip, json_object_get(report, "vips")) {
		if (json_get_flag(vip, "ready"))
			say("%s is ready", json_get_text(vip, "address"));
		else
			say("%s is not ready: %s", json_get_text(vip, "address"),
			    json_get_text(vip, "reason"));
	}
}

static bool run(char **arguments, GError **error)
{
	struct address vip;

	if (arguments[0] && !address_parse(arguments[0], &vip, error))
		return as_usage(error);

	const struct address *wanted = arguments[0] ? &vip : nullptr;
	/* A change that lands in the middle of a reading can spoil it, so one failure is not final.
	 */
	g_autoptr(json_t) report = judge(wanted, nullptr);

	if (!report)
		report = judge(wanted, error);
	return print_result(report, print_verdicts) && json_get_flag(report, "ready");
}

COMMAND(command) = {
	.name = "ready",
	.arguments = "[VIP]",
	.summary = "Exit 0 if this balancer can serve a VIP, or else all of them",
	.details =
		"It can while a service on the VIP has a healthy backend, an interface is up and\n"
		"the balancer is not out. This is for keepalived and the like. It needs no\n"
		"controller, so a restart does not change the answer.",
	.group = GROUP_WATCH,
	.reports = true,
	.run = run,
};
