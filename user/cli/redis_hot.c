#include <stdio.h>

#include "cli/chart.h"
#include "cli/hot.h"
#include "cli/remote.h"
#include "slot.h"

static const char *count_option = "10";

static const char *node_of(const json_t *slot)
{
	return json_get_text(slot, "node") ? json_get_text(slot, "node") : "no owner";
}

static void print_slots(const json_t *slots, int width)
{
	printf("\n%5s  %-*s %7s  %s\n", "slot", width, "node", "share", "sample");
	EACH_JSON(slot, slots) {
		const char *tag = json_get_text(slot, "tag"), *key = json_get_text(slot, "key");

		printf("%5.0f  %-*s %6.2f%%", json_get_number(slot, "slot"), width, node_of(slot),
		       100 * json_get_number(slot, "share"));
		if (tag)
			say("  tag {%s}", tag);
		else
			say("%s%s", key ? "  key " : "", key ? key : "");
	}
}

static void print_nodes(const json_t *nodes, int width)
{
	double fair = 1.0 / (double)json_array_size(nodes);
	json_t *node;
	size_t i;

	printf("\n%5s  %-*s %7s  %s\n", "slots", width, "node", "share", "| marks an even share");
	json_array_foreach(nodes, i, node) {
		double share = json_get_number(node, "share");

		if (!chart_shows(i, json_array_size(nodes)))
			continue;
		printf("%5.0f  %-*s %6.2f%%", json_get_number(node, "slots"), width,
		       json_get_text(node, "address"), 100 * share);

		double full = MAX(json_get_number(json_array_get(nodes, 0), "share"), fair);

		print_bar(share / full, fair / full);
	}
}

static void print_pool(const json_t *pool)
{
	const json_t *nodes = json_object_get(pool, "nodes");
	uint64_t requests = (uint64_t)json_get_number(pool, "requests");
	int width = strlen("no owner");

	if (!requests) {
		say("Pool %s: no recent request was sampled. Requests under TLS cannot be read.",
		    json_get_text(pool, "name"));
		return;
	}
	say("Pool %s: about %s, in %s", json_get_text(pool, "name"),
	    show_count(requests, "recent request").text,
	    show_count((uint64_t)json_get_number(pool, "slots_seen"), "slot").text);
	EACH_JSON(node, nodes)
		width = MAX(width, (int)strlen(json_get_text(node, "address")));
	print_slots(json_object_get(pool, "slots"), width);
	if (json_array_size(nodes))
		print_nodes(nodes, width);
}

static json_t *report_on(const struct names *names, const char *pool, uint32_t most, GError **error)
{
	const struct config *config = names->intent ? names->intent->config : NULL;

	if (!config)
		return fail_null(
			error,
			"%s has no saved config to name the pools; `ringlb run CONFIG` saves one",
			common.state_dir);
	if (pool && !config_pool(config, pool, error))
		return NULL;

	g_autoptr(json_t) pools = hot_report(names, pool, most, error);

	if (!pools || json_array_size(pools))
		return g_steal_pointer(&pools);
	return fail_null(error,
			 "only services with `steer: slot` or `steer: node` are sampled, and "
			 "%s%s%s has none",
			 pool ? "pool \"" : "the config", pool ? pool : "", pool ? "\"" : "");
}

static int run(char **arguments)
{
	g_autoptr(GError) error = NULL;
	uint64_t most;

	if (!parse_number(count_option, 1, SLOT_COUNT, &most, &error))
		return report_usage("--count: %s", error->message);

	g_autoptr(Names) names = names_open(common.state_dir, &error);
	g_autoptr(json_t) pools =
		names ? report_on(names, arguments[0], chart_all ? SLOT_COUNT : most, &error)
		      : NULL;

	if (!pools)
		return report_error(error);
	if (common.json)
		print_json(json_pack("{sO}", "pools", pools));
	for (size_t i = 0; !common.json && i < json_array_size(pools); i++) {
		fputs(i ? "\n" : "", stdout);
		print_pool(json_array_get(pools, i));
	}
	return EXIT_DONE;
}

static const struct command command = {
	.name = "redis hot",
	.arguments = "[POOL]",
	.summary = "Show the slots and nodes that get the most requests",
	.details =
		"The balancer samples the requests of `steer: slot` and `steer: node` services, so "
		"this asks Redis nothing. The controller halves the counts every 30 seconds.",
	.group = GROUP_REDIS,
	.most = 1,
	.reports = true,
	.options = (const GOptionEntry[]){ { "count", 'n', 0, G_OPTION_ARG_STRING, &count_option,
					     "How many slots to show (default: 10)", "N" },
					   ALL_OPTION,
					   { 0 } },
	.run = run,
};
COMMAND(command);
