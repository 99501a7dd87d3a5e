#include <stdio.h>

#include "cli/command.h"
#include "cli/sheet.h"
#include "modes.h"
#include "receive.h"
#include "receive/program.h"
#include "receive/receiver.h"
#include "receive/watch.h"

static struct {
	char **interfaces, **sources;
	char *gue_port, *xdp;
	gboolean undo, status, watch;
} given;

static const GOptionEntry options[] = {
	{ "interface", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &given.interfaces,
	  "The interface that faces the balancers", "IF" },
	{ "from", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &given.sources,
	  "Unwrap tunnels from this prefix; may be repeated", "CIDR" },
	{ "gue-port", 0, 0, G_OPTION_ARG_FILENAME, &given.gue_port,
	  "The UDP port of GUE (default: " G_STRINGIFY(GUE_DEFAULT_PORT) ")", "PORT" },
	{ "xdp", 0, 0, G_OPTION_ARG_FILENAME, &given.xdp, "auto (the default), native or generic",
	  "MODE" },
	{ "undo", 0, 0, G_OPTION_ARG_NONE, &given.undo,
	  "Revert what was done for the interface, or for all of them", nullptr },
	{ "status", 0, 0, G_OPTION_ARG_NONE, &given.status,
	  "Show what is set up, and packets by outcome", nullptr },
	{ "watch", 0, 0, G_OPTION_ARG_NONE, &given.watch,
	  "Keep running, and put back what something else removes", nullptr },
	{ 0 },
};

static bool parse_vips(char **texts, GArray *vips, GError **error)
{
	if (g_strv_length(texts) > MAX_RECEIVE_VIPS)
		return fail(error, "%u VIPs are too many; the limit is %d", g_strv_length(texts),
			    MAX_RECEIVE_VIPS);
	for (; *texts; texts++) {
		struct address vip;

		if (!address_parse(*texts, &vip, error))
			return false;
		if (!check_unicast(&vip, *texts, nullptr))
			return fail(error,
				    "%s cannot be a VIP; give the unicast address that the "
				    "service listens on",
				    *texts);
		g_array_append_val(vips, vip);
	}
	return true;
}

static bool parse_sources(char **texts, GArray *sources, GError **error)
{
	if (texts && g_strv_length(texts) > MAX_RECEIVE_SOURCES)
		return fail(error,
			    "%u --from prefixes are too many; the limit is %d, so merge some",
			    g_strv_length(texts), MAX_RECEIVE_SOURCES);
	for (; texts && *texts; texts++) {
		struct prefix source;

		if (!prefix_parse(*texts, &source, error))
			return fail_within(error, "--from: ");
		g_array_append_val(sources, source);
	}
	return true;
}

static bool parse_choices(struct receive_request *request, GError **error)
{

	uint64_t port = GUE_DEFAULT_PORT;

	if (given.gue_port && !parse_number(given.gue_port, 1, UINT16_MAX, &port, error))
		return fail_within(error, "--gue-port: ");
	request->gue_port = port;
	for (request->xdp = 0; xdp_names[request->xdp]; request->xdp++)
		if (!given.xdp || !g_ascii_strcasecmp(given.xdp, xdp_names[request->xdp]))
			return true;
	return fail(error, "--xdp: \"%s\" is not a mode; use auto, native or generic", given.xdp);
}

static bool parse_request(char **vips, struct receive_request *request, GError **error)
{
	if (given.undo && given.status)
		return fail(error, "give either --undo or --status");
	if (given.watch && (given.undo || given.status || given.interfaces || given.sources ||
			    given.gue_port || given.xdp || vips[0]))
		return fail(error, "--watch covers every interface and sets none up; give it "
				   "alone, after the `ringlb receive` that does");
	if (given.interfaces && given.interfaces[1])
		return fail(error,
			    "give one --interface, and run the command again for each other");
	if (!given.undo && !given.status && !given.watch && (!given.interfaces || !vips[0]))
		return fail(error, "usage: ringlb receive --interface IF [--from CIDR]... VIP...");
	request->interface = given.interfaces ? given.interfaces[0] : nullptr;
	return parse_vips(vips, request->vips, error) &&
	       parse_sources(given.sources, request->sources, error) &&
	       parse_choices(request, error);
}

static void print_counts(json_t *groups)
{
	static const struct column columns[] = { { "", true, .width = 10, .gap = 2 },
						 { "", true, .width = 16 },
						 { "", .width = 12 },
						 { "", true, .gap = 1 },
						 { 0 } };

	EACH_MEMBER(group, counts, groups)
		EACH_MEMBER(name, count, counts)
			print_row(
				columns,
				CELLS(group, name,
				      show("%" JSON_INTEGER_FORMAT, json_integer_value(count)).text,
				      receive_counter_meaning(group, name)));
}

static void print_report(const json_t *report)
{
	const char *name = json_get_text(report, "interface"),
		   *mode = json_get_text(report, "mode");
	g_autofree char *sources = joined(json_object_get(report, "from"), ", ");
	g_autofree char *vips = joined(json_object_get(report, "vips"), ", ");
	const json_t *problems = json_object_get(report, "problems");

	if (*sources && mode)
		say("%s: holds %s; unwraps IPIP, and GUE on port %.0f, from %s (%s XDP)", name,
		    *vips ? vips : "no VIP", json_get_number(report, "gue_port"), sources, mode);
	else
		say("%s: holds %s; unwraps no tunnels%s", name, *vips ? vips : "no VIP",
		    *sources ? "" : ", as there is no --from");
	say_each(problems, "  problem: ");
	if (json_array_size(problems))
		puts("  Run `ringlb receive` again; `ringlb receive --watch` does so by itself.");
	if (given.status)
		print_counts(json_object_get(report, "packets"));
}

static bool report(const char *interface, GError **error)
{
	json_auto_t *reports = receive_status(common.state_dir, interface, error);
	bool working = json_array_size(reports);

	if (!reports)
		return false;
	if (common.json)
		print_json(json_pack("{sO}", "interfaces", reports));
	else if (!working)
		puts("Nothing is set up.");
	EACH_JSON(one, reports) {
		if (!common.json)
			print_report(one);
		working &= !json_array_size(json_object_get(one, "problems"));
	}
	return working || given.undo;
}

static bool run(char **arguments, GError **error)
{
	g_autoptr(GArray) vips = g_array_new(false, false, sizeof(struct address));
	g_autoptr(GArray) sources = g_array_new(false, false, sizeof(struct prefix));
	struct receive_request request = { .vips = vips, .sources = sources };

	if (!parse_request(arguments, &request, error))
		return as_usage(error);
	if (given.watch) {
		receive_watch(common.state_dir, error);
		return false;
	}
	if (given.undo ? !receive_undo(common.state_dir, request.interface, vips, error)
		       : !given.status && !receive_apply(common.state_dir, &request, error))
		return false;
	return (given.undo && !common.json) || report(request.interface, error);
}

COMMAND(receive) = {
	.name = "receive",
	.arguments = "--interface IF [--from CIDR]... VIP...",
	.summary = "On a backend: hold VIPs silently, and unwrap tunnels to them",
	.details =
		"Puts the VIPs on lo, where ARP neither answers nor announces them, and returns.\n"
		"IPIP and GUE are unwrapped only from the --from prefixes, and only for these\n"
		"VIPs; `forward: l2` needs no --from. Running it again replaces the interface's\n"
		"VIPs and sources with no gap. The effect lasts until --undo or a reboot.",
	.group = GROUP_RUN,
	.reports = true,
	.options = options,
	.run = run,
};
