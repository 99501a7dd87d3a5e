#include <netdb.h>
#include <stdio.h>

#include "cli/chart.h"
#include "cli/command.h"
#include "cli/hot.h"
#include "cli/redis_advice.h"
#include "keytool/advice.h"
#include "redis/seed.h"
#include "slot.h"

/* With fewer requests than this, a node may look hot by chance. */
enum { ENOUGH_REQUESTS = 100 };

static const char *count_option = "10", *gateway_option;
static struct credentials credentials;

static void print_slots(const json_t *slots, int width)
{
	const struct column columns[] = { { "slot", .width = 5 },
					  { "node", true, .width = width, .gap = 1 },
					  { "share", .width = 7 },
					  { gateway_option ? "" : "sample", true, .gap = 1 },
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

	if (!requests && gateway_option) {
		say("Gateway %s: no recent request had a key.", gateway_option);
		return;
	}
	if (!requests) {
		say("Pool %s: no recent request was sampled. Requests under TLS cannot be read.",
		    json_get_text(pool, "name"));
		return;
	}
	say(gateway_option ? "Gateway %s: %s, in %s" : "Pool %s: about %s, in %s",
	    json_get_text(pool, "name"),
	    show_count(requests, gateway_option ? "recent key" : "recent request").text,
	    show_count((uint64_t)json_get_number(pool, "slots_seen"), "slot").text);
	EACH_JSON(node, nodes)
		width = MAX(width, (int)strlen(json_get_text(node, "address")));
	print_slots(json_object_get(pool, "slots"), width);
	if (json_array_size(nodes))
		print_nodes(nodes, width);
	if (json_get_text(pool, "advice")) {
		putchar('\n');
		print_advice(json_get_text(pool, "advice"));
	}
}

static json_t *advice_on(const json_t *pool)
{
	const json_t *nodes = json_object_get(pool, "nodes"), *busiest = json_array_get(nodes, 0);
	const char *read_from = json_get_text(pool, "read_from") ?: "primary";
	double load =
		busiest ? json_get_number(busiest, "share") * (double)json_array_size(nodes) : 0;

	if (load <= HOT_LOAD || json_get_number(pool, "requests") < ENOUGH_REQUESTS)
		return json_null();
	return json_sprintf("The slots of %s get %.2f times a fair load. %s",
			    json_get_text(busiest, "address"), load,
			    strcmp(read_from, "primary")
				    ? "The gateway sends reads to its replicas, so each further "
				      "replica takes a share."
				    : SPREAD_READS);
}

static struct querier *dial_gateway(GError **error)
{
	struct seed *seed = seed_new(gateway_option, nullptr);
	struct addrinfo *found = nullptr;
	struct querier *redis = nullptr;

	if (!seed) {
		fail_usage(error, "--gateway: write HOST:PORT, like 127.0.0.1:6379");
		return nullptr;
	}
	if (!credentials_open(&credentials, (char *[]){ (char *)gateway_option, nullptr }, error)) {
		seed_free(seed);
		return nullptr;
	}

	int status = getaddrinfo(seed->host, show("%u", seed->port).text,
				 &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);

	if (status)
		fail(error, "%s", gai_strerror(status));
	for (const struct addrinfo *next = found; next && !redis; next = next->ai_next) {
		struct endpoint at = endpoint_from_socket(next->ai_addr);

		g_clear_error(error);
		redis = query_connect(&at, (const char *[]){ seed->host, nullptr }, &credentials,
				      error);
	}
	g_clear_pointer(&found, freeaddrinfo);
	seed_free(seed);
	if (!redis)
		g_prefix_error(error, "cannot reach the gateway at %s: ", gateway_option);
	return redis;
}

static json_t *ask_gateway(uint32_t most, GError **error)
{
	g_autoptr(Querier) redis = dial_gateway(error);
	g_autoptr(redisReply) reply = redis ? query(redis, "RINGLB HOT", error) : nullptr;

	if (reply)
		return hot_report_of_gateway(gateway_option, reply, most);
	if (redis)
		g_prefix_error(error,
			       g_str_has_prefix((*error)->message, "ERR unknown command")
				       ? "%s is not a ringlb gateway, or is an older one: "
				       : "%s: ",
			       gateway_option);
	return nullptr;
}

static json_t *ask_balancer(const char *pool, uint32_t most, GError **error)
{
	g_autoptr(Names) names = names_open(common.state_dir, error);

	if (!names)
		return nullptr;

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
	if (gateway_option && arguments[0])
		return fail_usage(error,
				  "a gateway has no pools; give POOL or --gateway, not both");
	most = chart_all ? SLOT_COUNT : most;

	g_autoptr(json_t) pools =
		gateway_option ? ask_gateway(most, error) : ask_balancer(arguments[0], most, error);

	if (!pools)
		return false;
	for (size_t i = 0; i < json_array_size(pools); i++)
		json_object_set_new(json_array_get(pools, i), "advice",
				    advice_on(json_array_get(pools, i)));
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
		"this asks Redis nothing. The controller halves the counts every 30 seconds. "
		"With --gateway, it shows the keys that a gateway was asked for in the last 30 to "
		"60 seconds.",
	.group = GROUP_REDIS,
	.reports = true,
	.options = (const GOptionEntry[]){ { "count", 'n', 0, G_OPTION_ARG_STRING, &count_option,
					     "How many slots to show (default: 10)", "N" },
					   { "gateway", 0, 0, G_OPTION_ARG_STRING, &gateway_option,
					     "Ask this gateway, not the balancer", "HOST:PORT" },
					   CREDENTIAL_OPTIONS(credentials),
					   ALL_OPTION,
					   { 0 } },
	.run = run,
};
