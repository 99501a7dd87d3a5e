#include "report/metrics_page.h"

#include "base/metrics.h"

/* The kinds of thing that a report describes. A metric has a sample for each thing of its kind. */
enum scope {
	WHOLE,
	PROBLEM,
	INTERFACE,
	VIP,
	SERVICE,
	POOL,
	BACKEND,
	DROP,
	EVENT,
	TABLE,
	SCOPE_COUNT
};

struct thing {
	const json_t *json;
	const char *labels[4]; /* names and values */
	bool leaving;
};

struct metric {
	enum scope scope;
	const char *name; /* a counter if it ends in _total */
	const char *help;
	const char *path[2]; /* to its member. A thing that lacks that has no sample. */
	double (*value)(const json_t *member, const struct thing *thing); /* nullptr: as it is */
	const char *texts[6]; /* members that become labels */
};

static double one(const json_t *member, const struct thing *thing)
{
	return 1;
}

static double length(const json_t *member, const struct thing *thing)
{
	return (double)json_array_size(member);
}

static double ratio(const json_t *member, const struct thing *thing)
{
	return json_number_value(member) / 100;
}

static double is_attached(const json_t *mode, const struct thing *thing)
{
	return strcmp(json_string_value(mode), "detached") != 0;
}

static double is_migrating(const json_t *migration, const struct thing *thing)
{
	return json_is_object(migration);
}

static double was_rolled_back(const json_t *pool, const struct thing *thing)
{
	return json_get_text(pool, "rolled_back_because") != nullptr;
}

static double is_up(const json_t *health, const struct thing *thing)
{
	return !g_strv_contains((const char *[]){ "down", "pending", nullptr },
				json_string_value(health));
}

static double is_warming(const json_t *backend, const struct thing *thing)
{
	return json_get_flag(backend, "warming");
}

static double is_leaving(const json_t *backend, const struct thing *thing)
{
	return thing->leaving;
}

/* clang-format off */
static const struct metric metrics[] = {
	{ WHOLE, "ringlb_info", "The version, and the fingerprint to compare across a fleet.",
	  { 0 }, one, { "version", "fingerprint" } },
	{ WHOLE, "ringlb_forwarding", "1 while some interface has the program.", { "forwarding" } },
	{ WHOLE, "ringlb_out", "1 after `ringlb out`.", { "out" } },
	{ WHOLE, "ringlb_problems", "Warnings that `ringlb status` shows.", { "problems" }, length },
	{ WHOLE, "ringlb_swaps_total", "Configurations that this controller has made live.",
	  { "swaps" } },
	{ WHOLE, "ringlb_ring_memory_bytes", "Kernel memory that holds rings.",
	  { "ring_memory", "bytes" } },
	{ WHOLE, "ringlb_ring_arena_bytes", "The part of it that is in arenas.",
	  { "ring_memory", "in_arenas" } },
	{ WHOLE, "ringlb_ring_arenas", "Maps that hold large rings.", { "ring_memory", "arenas" } },

	{ PROBLEM, "ringlb_problem_info", "A kind of problem that there is now, and its fix.",
	  { 0 }, one, { "fix" } },
	{ DROP, "ringlb_drops_total", "Packets dropped." },
	{ EVENT, "ringlb_events_total", "Flows opened or evicted, and packets treated specially." },
	{ TABLE, "ringlb_flow_table_entries", "Flows in the table.", { "entries" } },
	{ TABLE, "ringlb_flow_table_capacity", "Flows that it can grow to; 0 if it is not needed.",
	  { "size" } },
	{ TABLE, "ringlb_flow_table_bytes", "Kernel memory that it takes now.", { "bytes" } },

	{ INTERFACE, "ringlb_interface_info", "Its XDP mode.", { 0 }, one, { "mode" } },
	{ INTERFACE, "ringlb_interface_attached", "1 if it has the program.", { "mode" }, is_attached },
	{ INTERFACE, "ringlb_interface_dispatcher", "1 if that runs under libxdp's dispatcher.",
	  { "dispatcher" } },
	{ INTERFACE, "ringlb_interface_program_id", "The kernel's ID for the program.",
	  { "program" } },
	{ VIP, "ringlb_vip_served", "1 if the VIP can be served.", { "served" } },

	{ SERVICE, "ringlb_service_info", "Its pool, its modes and its ring's fingerprint.",
	  { 0 }, one, { "pool", "forward", "steer", "ring_fingerprint" } },
	{ SERVICE, "ringlb_service_proxy_protocol", "1 if its connections start with a PROXY header.",
	  { "proxy_protocol" } },
	{ SERVICE, "ringlb_service_packets_total", "Packets forwarded from clients.", { "packets" } },
	{ SERVICE, "ringlb_service_bytes_total", "Their IP bytes.", { "bytes" } },
	{ SERVICE, "ringlb_service_reply_packets_total", "Packets that NAT forwarded to clients.",
	  { "reply_packets" } },
	{ SERVICE, "ringlb_service_reply_bytes_total", "Their IP bytes.", { "reply_bytes" } },
	{ SERVICE, "ringlb_service_allow_prefixes", "Prefixes in its `allow`.", { "allow_prefixes" } },
	{ SERVICE, "ringlb_service_deny_prefixes", "Prefixes in its `deny`.", { "deny_prefixes" } },
	{ SERVICE, "ringlb_service_rate_limit", "New connections a second that one source may open.",
	  { "rate_limit" } },
	{ SERVICE, "ringlb_service_moving_ratio", "The part of its ring whose flows are tracked.",
	  { "moving" } },
	{ SERVICE, "ringlb_service_settling_seconds", "Time until that part settles.",
	  { "settles_in" } },
	{ SERVICE, "ringlb_service_all_down", "1 if every backend is down, backups too.",
	  { "all_down" } },

	{ POOL, "ringlb_pool_info", "Its kinds of ring and of health check, and its `all_down`.",
	  { 0 }, one, { "ring", "health", "all_down" } },
	{ POOL, "ringlb_pool_migrating", "1 during a migration.", { "migration" }, is_migrating },
	{ POOL, "ringlb_pool_migration_ratio", "How far the migration has come.",
	  { "migration", "percent" }, ratio },
	{ POOL, "ringlb_pool_migration_paused", "1 if it is paused.", { "migration", "paused" } },
	{ POOL, "ringlb_pool_migration_duration_seconds", "The whole length of a timed one.",
	  { "migration", "over" } },
	{ POOL, "ringlb_pool_migration_remaining_seconds", "The time that it still needs.",
	  { "migration", "remaining" } },
	{ POOL, "ringlb_pool_rolled_back", "1 if its last migration rolled itself back.",
	  { 0 }, was_rolled_back },
	{ POOL, "ringlb_pool_dns_failing", "Its DNS names that do not resolve now.", { "dns_failing" } },
	{ POOL, "ringlb_pool_cluster_reachable", "1 if its Redis Cluster answers.",
	  { "cluster", "reachable" } },
	{ POOL, "ringlb_pool_cluster_slots", "Slots that have an owner.", { "cluster", "slots" } },

	{ BACKEND, "ringlb_backend_info", "Its health in a word, its name, Redis role, DNS name and QUIC ID.",
	  { 0 }, one, { "health", "name", "role", "dns", "quic_id" } },
	{ BACKEND, "ringlb_backend_up", "0 if it is down, or awaits its first check.",
	  { "health" }, is_up },
	{ BACKEND, "ringlb_backend_backup", "1 if it is a backup.", { "backup" } },
	{ BACKEND, "ringlb_backend_drained", "1 after `ringlb backend drain`.", { "drained" } },
	{ BACKEND, "ringlb_backend_warming", "1 during its slow start.", { 0 }, is_warming },
	{ BACKEND, "ringlb_backend_leaving", "1 if it has left the config but is still in use.",
	  { 0 }, is_leaving },
	{ BACKEND, "ringlb_backend_weight", "Its weight.", { "weight" } },
	{ BACKEND, "ringlb_backend_weight_ratio", "Its part of the pool's weight.",
	  { "weight_share" } },
	{ BACKEND, "ringlb_backend_share_ratio", "Its part of the live ring.", { "share" } },
	{ BACKEND, "ringlb_backend_slots", "Redis slots that it owns.", { "slots" } },
	{ BACKEND, "ringlb_backend_packets_total", "Packets sent to it.", { "packets" } },
	{ BACKEND, "ringlb_backend_bytes_total", "Their IP bytes.", { "bytes" } },
	{ BACKEND, "ringlb_backend_flows", "Its open flows in the flow tables.", { "flows" } },
	{ BACKEND, "ringlb_backend_max_connections", "Its limit on those, if it has one.",
	  { "max_connections" } },
	{ BACKEND, "ringlb_backend_opened_total", "New NAT flows, and under direct return SYNs.",
	  { "opened" } },
	{ BACKEND, "ringlb_backend_open_rate", "The same, in the last second.", { "open_rate" } },
};
/* clang-format on */

static void add_list(GArray *things, const json_t *list, const char *label, const char *key)
{
	EACH_JSON(item, list)
		g_array_append_vals(
			things, &(struct thing){ item, { label, json_get_text(item, key) } }, 1);
}

static void add_members(GArray *things, json_t *object, const char *label)
{
	EACH_MEMBER(key, member, object)
		g_array_append_vals(things, &(struct thing){ member, { label, key } }, 1);
}

static void add_backends(GArray *things, const json_t *pool, bool leaving)
{
	const json_t *list = json_object_get(pool, leaving ? "leaving" : "backends");
	struct thing thing = { nullptr,
			       { "pool", json_get_text(pool, "name"), "backend" },
			       leaving };
	size_t i;

	json_array_foreach(list, i, thing.json) {
		thing.labels[3] = json_get_text(thing.json, "address");
		g_array_append_val(things, thing);
	}
}

static void find_things(json_t *report, GArray **things)
{
	const json_t *pools = json_object_get(report, "pools");

	g_array_append_vals(things[WHOLE], &(struct thing){ report }, 1);
	add_list(things[PROBLEM], json_object_get(report, "problem_kinds"), "kind", "kind");
	add_list(things[INTERFACE], json_object_get(report, "interfaces"), "interface", "name");
	add_list(things[VIP], json_object_get(report, "vips"), "vip", "address");
	add_list(things[SERVICE], json_object_get(report, "services"), "service", "name");
	add_list(things[POOL], pools, "pool", "name");
	EACH_JSON(pool, pools) {
		add_backends(things[BACKEND], pool, false);
		add_backends(things[BACKEND], pool, true);
	}
	add_members(things[DROP], json_object_get(report, "drops"), "reason");
	add_members(things[EVENT], json_object_get(report, "events"), "event");
	add_members(things[TABLE], json_object_get(report, "flows"), "table");
}

static void write_sample(GString *page, const struct metric *metric, const struct thing *thing)
{
	const char *labels[G_N_ELEMENTS(thing->labels) + 2 * G_N_ELEMENTS(metric->texts) + 1] = {
		0
	};
	const json_t *member = thing->json;
	size_t count = 0;

	for (size_t i = 0; i < G_N_ELEMENTS(metric->path) && metric->path[i]; i++)
		member = json_object_get(member, metric->path[i]);
	if (!member)
		return;
	for (; count < G_N_ELEMENTS(thing->labels) && thing->labels[count]; count++)
		labels[count] = thing->labels[count];
	for (const char *const *key = metric->texts; *key; key++) {
		if (json_get_text(member, *key)) {
			labels[count++] = *key;
			labels[count++] = json_get_text(member, *key);
		}
	}
	metric_sample_with(page, metric->name,
			   metric->value ? metric->value(member, thing)
					 : json_number_value(member) + json_is_true(member),
			   labels);
}

void metrics_page(GString *page, json_t *report)
{
	GArray *things[SCOPE_COUNT];

	for (enum scope scope = 0; scope < SCOPE_COUNT; scope++)
		things[scope] = g_array_new(false, false, sizeof(struct thing));
	find_things(report, things);
	EACH_OF(metric, metrics, G_N_ELEMENTS(metrics)) {
		const GArray *own = things[metric->scope];

		metric_family(page, metric->name,
			      g_str_has_suffix(metric->name, "_total") ? "counter" : "gauge",
			      metric->help);
		for (guint i = 0; i < own->len; i++)
			write_sample(page, metric, &g_array_index(own, struct thing, i));
	}
	for (enum scope scope = 0; scope < SCOPE_COUNT; scope++)
		g_array_unref(things[scope]);
}
