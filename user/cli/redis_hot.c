#include <stdio.h>

#include "cli/chart.h"
#include "cli/command.h"
#include "cli/hot.h"
#include "slot.h"

static const char *count_option = "10";

static void print_slots(const json_t *slots, int width)
{
	const struct column columns[] = { { "slot", .width = 5 },
					  { "node", true, .width = width, .gap = 1 },
					  { "share", .width = 7 },
					  { "sample", true, .gap = 1 },
					  { 0 } };
	struct grid *grid = grid_new(columns);

	EACH_JSON(slot, slots) {
		const char *tag = json_get_text(slot, "tag"), *key = json_get_text(slot, "key");
		g_autofree char *sample = tag	? g_strdup_printf("tag {%s}", tag)
					  : key ? g_strdup_printf("key %s", key)
						: nullptr;

		grid_add(grid, TONE_PLAIN,
			 CELLS(show("%.0f", json_get_number(slot, "slot")).text,
			       json_get_text(slot, "node") ?: "no owner",
			       show("%.2f%%", 100 * json_get_number(slot, "share")).text, sample));
	}
	putchar('\n');
	grid_print(grid);
}

static void print_nodes(const json_t *nodes, int width)
{
	const struct column columns[] = { { "slots" },
					  { "node", true, .width = width, .gap = 1 },
					  { "share", .width = 7 },
					  { "| marks an even share", true, .gap = 1 },
					  { 0 } };
	double fair = 1.0 / (double)json_array_size(nodes);
	double full = MAX(json_get_number(json_array_get(nodes, 0), "share"), fair);
	struct grid *grid = grid_new(columns);

	for (size_t i = 0; i < json_array_size(nodes); i++) {
		const json_t *node = json_array_get(nodes, i);
		double share = json_get_number(node, "share");

		if (chart_shows(grid, i, json_array_size(nodes)))
			grid_add(grid, TONE_PLAIN,
				 CELLS(show("%.0f", json_get_number(node, "slots")).text,
				       json_get_text(node, "address"),
				       show("%.2f%%", 100 * share).text,
				       draw_bar(share / full, fair / full).text));
	}
	putchar('\n');
	grid_print(grid);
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
	const struct config *config = names->config;

	if (!config)
		return fail_null(
			error,
			"%s has no saved config to name the pools; `ringlb run CONFIG` saves one",
			common.state_dir);
	if (pool && !config_pool(config, pool, error))
		return nullptr;

	g_autoptr(json_t) pools = hot_report(names, pool, most, error);

	if (!pools || json_array_size(pools))
		return g_steal_pointer(&pools);
	return fail_null(error,
			 "only services with `steer: slot` or `steer: node` are sampled, and "
			 "%s%s%s has none",
			 pool ? "pool \"" : "the config", pool ? pool : "", pool ? "\"" : "");
}

static bool run(char **arguments, GError **error)
{
	uint64_t most;

	if (!parse_number(count_option, 1, SLOT_COUNT, &most, error))
		return fail_usage(error, "--count: %s", (*error)->message);

	g_autoptr(Names) names = names_open(common.state_dir, error);
	g_autoptr(json_t) pools =
		names ? report_on(names, arguments[0], chart_all ? SLOT_COUNT : most, error)
		      : nullptr;

	if (!pools)
		return false;
	if (common.json)
		print_json(json_pack("{sO}", "pools", pools));
	for (size_t i = 0; !common.json && i < json_array_size(pools); i++) {
		fputs(i ? "\n" : "", stdout);
		print_pool(json_array_get(pools, i));
	}
	return true;
}

COMMAND(command) = {
	.name = "redis hot",
	.arguments = "[POOL]",
	.summary = "Show the slots and nodes that get the most requests",
	.details =
		"The balancer samples the requests of `steer: slot` and `steer: node` services, so "
		"this asks Redis nothing. The controller halves the counts every 30 seconds.",
	.group = GROUP_REDIS,
	.reports = true,
	.options = (const GOptionEntry[]){ { "count", 'n', 0, G_OPTION_ARG_STRING, &count_option,
					     "How many slots to show (default: 10)", "N" },
					   ALL_OPTION,
					   { 0 } },
	.run = run,
};
