#include <stdio.h>

#include "cli/chart.h"
#include "cli/remote.h"
#include "cli/top_rates.h"
#include "dataplane/counters.h"

enum { MOST_ROWS = 50 };

static struct shown show_size(const json_t *object, const char *key)
{
	return show_bytes((uint64_t)json_get_number(object, key));
}

static struct shown show_number(const json_t *object, const char *key)
{
	return json_object_get(object, key) ? show("%.0f", json_get_number(object, key))
					    : show("-");
}

static bool has_interfaces(const json_t *report)
{
	return json_array_size(json_object_get(report, "interfaces"));
}

static void print_header(const json_t *report)
{
	say("%s%s, fingerprint %s",
	    !json_get_flag(report, "forwarding") ? "Not forwarding"
	    : has_interfaces(report)		 ? "Forwarding"
						 : "Publishing",
	    json_get_flag(report, "out") ? ", but out of the fleet" : "",
	    json_get_text(report, "fingerprint"));
	EACH_JSON(interface, json_object_get(report, "interfaces")) {
		const char *why = json_get_text(interface, "why_generic");
		const char *name = json_get_text(interface, "name");
		const char *device = json_get_text(interface, "device");
		g_autofree char *title = device && strcmp(device, name) != 0
						 ? g_strdup_printf("%s (%s)", name, device)
						 : g_strdup(name);

		say("Interface %s: %s%s%s%s", title, json_get_text(interface, "mode"),
		    json_get_flag(interface, "dispatcher") ? ", under libxdp's dispatcher" : "",
		    why ? "; " : "", why ? why : "");

		g_autofree char *by_tc = joined(json_object_get(interface, "through_tc"), ", ");

		if (*by_tc)
			say("  sends by %s through tc, which is slower than XDP", by_tc);
	}
}

static void print_service(const json_t *service)
{
	g_autofree char *listen = joined(json_object_get(service, "listen"), ", ");
	g_autofree char *protocol = joined(json_object_get(service, "protocol"), "+");

	if (json_get_text(service, "publish"))
		say("Service %s: the ring of pool %s is published at %s",
		    json_get_text(service, "name"), json_get_text(service, "pool"),
		    json_get_text(service, "publish"));
	if (!*listen)
		return;
	say("Service %s: %s %s, %s by %s to pool %s%s", json_get_text(service, "name"), protocol,
	    listen, json_get_text(service, "forward"), json_get_text(service, "steer"),
	    json_get_text(service, "pool"),
	    json_get_flag(service, "proxy_protocol") ? ", with a PROXY header" : "");
	if (g_str_has_suffix(json_get_text(service, "forward"), "nat"))
		say("  %.0f packets, %s; replies %.0f packets, %s",
		    json_get_number(service, "packets"), show_size(service, "bytes").text,
		    json_get_number(service, "reply_packets"),
		    show_size(service, "reply_bytes").text);
	else
		say("  %.0f packets, %s", json_get_number(service, "packets"),
		    show_size(service, "bytes").text);
	if (json_get_number(service, "allow_prefixes") > 0)
		say("  prefixes in `allow`: %.0f", json_get_number(service, "allow_prefixes"));
	if (json_get_number(service, "deny_prefixes") > 0)
		say("  prefixes in `deny`: %.0f", json_get_number(service, "deny_prefixes"));
	if (json_get_number(service, "rate_limit") > 0)
		say("  new connections a second from one source: at most %.0f",
		    json_get_number(service, "rate_limit"));
	if (json_get_number(service, "moving") > 0)
		say("  %.3g%% of the ring is moving%s%s", 100 * json_get_number(service, "moving"),
		    json_get_number(service, "settles_in") > 0 ? ", and settles in " : "",
		    json_get_number(service, "settles_in") > 0
			    ? show_seconds(service, "settles_in").text
			    : "");
}

static bool is_remarkable(const json_t *backend)
{
	return json_get_flag(backend, "drained") ||
	       !strcmp(json_get_text(backend, "health"), "down");
}

static bool is_full(const json_t *backend)
{
	return json_object_get(backend, "max_connections") &&
	       json_get_number(backend, "flows") >= json_get_number(backend, "max_connections");
}

static void add_backend(struct grid *grid, const json_t *backend, bool leaving)
{
	const char *error = json_get_text(backend, "error"), *role = json_get_text(backend, "role"),
		   *name = json_get_text(backend, "name"),
		   *quic_id = json_get_text(backend, "quic_id");
	g_autofree char *state = g_strconcat(
		json_get_text(backend, "health"),
		json_get_flag(backend, "backup") ? ", backup" : "",
		json_get_flag(backend, "drained") ? ", drained" : "",
		is_full(backend) ? ", full" : "",
		json_get_flag(backend, "warming") ? ", warming" : "", leaving ? ", leaving" : "",
		role ? ", " : "", role ? role : "", quic_id ? ", quic_id " : "",
		quic_id ? quic_id : "", name ? " (" : nullptr, name, ")", nullptr);

	grid_add(grid, TONE_PLAIN,
		 CELLS(json_get_text(backend, "address"), show_number(backend, "weight").text,
		       show("%.2f%%", 100 * json_get_number(backend, "share")).text,
		       show_number(backend, "packets").text, show_size(backend, "bytes").text,
		       show_number(backend, "flows").text,
		       json_object_get(backend, "open_rate")
			       ? show_number(backend, "open_rate").text
			       : "-",
		       state));
	if (json_get_text(backend, "dns"))
		grid_note(grid, "    from %s", json_get_text(backend, "dns"));
	if (error)
		grid_note(grid, "    last error: %s", error);
}

static void print_migration(const json_t *migration)
{
	if (!json_object_get(migration, "over"))
		say("  migrating: at %.4g%%", json_get_number(migration, "percent"));
	else
		say("  migrating: at %.4g%%, %s to go%s", json_get_number(migration, "percent"),
		    show_seconds(migration, "remaining").text,
		    json_get_flag(migration, "paused") ? ", paused" : "");
}

static void print_pool(const json_t *pool)
{
	static const struct column columns[] = {
		{ "backend", true, .gap = 2 }, { "weight", .width = 6 },    { "share", .width = 7 },
		{ "packets", .width = 12 },    { "bytes", .width = 10 },    { "flows", .width = 7 },
		{ "new/s", .width = 6 },       { "state", true, .gap = 1 }, { 0 }
	};
	g_autoptr(json_t) backends = pool_members(pool);
	size_t listed = json_array_size(json_object_get(pool, "backends")), hidden = 0, i;
	const char *health = json_get_text(pool, "health");
	struct grid *grid = grid_new(columns);
	json_t *backend;

	say("Pool %s: %s, %s%s%s", json_get_text(pool, "name"),
	    json_object_get(pool, "cluster") ? "Redis Cluster" : json_get_text(pool, "ring"),
	    strcmp(health, "unchecked") ? "checked by " : "", health,
	    g_strcmp0(json_get_text(pool, "all_down"), "refuse") ? ""
								 : ", refusing if all are down");
	if (json_is_object(json_object_get(pool, "migration")))
		print_migration(json_object_get(pool, "migration"));
	if (json_get_text(pool, "rolled_back_because"))
		say("  its last migration was rolled back, because %s",
		    json_get_text(pool, "rolled_back_because"));
	json_array_foreach(backends, i, backend) {
		if (chart_all || i < MOST_ROWS || is_remarkable(backend))
			add_backend(grid, backend, i >= listed);
		else
			hidden++;
	}
	grid_print(grid);
	if (hidden)
		say("  and %zu more that are neither down nor drained; --all shows them", hidden);
}

static void print_counters(const json_t *report)
{
	const json_t *flows = json_object_get(report, "flows");
	bool any = false;

	say("Flows: %.0f tracked, %.0f under NAT. Rings: %s.",
	    json_get_number(json_object_get(flows, "tracked"), "entries"),
	    json_get_number(json_object_get(flows, "nat"), "entries"),
	    show_size(json_object_get(report, "ring_memory"), "bytes").text);
	for (enum drop_reason reason = DROP_NONE + 1; reason < DROP_COUNT; reason++) {
		double count =
			json_get_number(json_object_get(report, "drops"), drop_names[reason].name);

		if (count > 0)
			say("Dropped %.0f as %s: %s", count, drop_names[reason].name,
			    drop_names[reason].meaning);
		any |= count > 0;
	}
	if (!any)
		say("Dropped nothing.");
}

static void print_report(const json_t *report)
{
	print_header(report);
	putchar('\n');
	EACH_JSON(item, json_object_get(report, "services"))
		print_service(item);
	EACH_JSON(item, json_object_get(report, "pools")) {
		putchar('\n');
		print_pool(item);
	}
	putchar('\n');
	if (has_interfaces(report))
		print_counters(report);
	say_each(json_object_get(report, "problems"), "WARNING: ");
}

static bool run(char **arguments, GError **error)
{
	g_autoptr(json_t) report = fetch_status(error);

	if (!report && common.json)
		print_json(with_failure(json_pack("{sb sb s[o]}", "controller", false, "forwarding",
						  false, "problems", json_text((*error)->message)),
					*error));
	return print_result(report, print_report) && json_get_flag(report, "controller") &&
	       json_get_flag(report, "forwarding");
}

COMMAND(command) = {
	.name = "status",
	.summary = "Show interfaces, services, backends, traffic and drops",
	.details = "It exits 0 once a controller is up and forwarding. Without one it still "
		   "reports, and exits 1.",
	.group = GROUP_WATCH,
	.reports = true,
	.options = (const GOptionEntry[]){ { "all", 0, 0, G_OPTION_ARG_NONE, &chart_all,
					     "List every backend of a large pool", nullptr },
					   { 0 } },
	.run = run,
};
