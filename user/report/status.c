#include "report/status.h"

#include <math.h>
#include <netinet/in.h>

#include "backends/probes.h"
#include "base/json.h"
#include "base/problems.h"
#include "dataplane/counters.h"
#include "dataplane/exits.h"
#include "dataplane/root_reader.h"
#include "dataplane/store.h"
#include "publish/xdp.h"

struct reporter {
	const struct status_source *source;
	json_t *report;
	GHashTable *service_slots;
	GHashTable *uses;    /* by pool name: struct use */
	GHashTable *drained; /* backends */
	GHashTable *listed;  /* backends that the config has */
	GHashTable *pools;   /* by name_hash(): the pool's "backends" */
};

/* How services use a pool. Shares are those of its first service, preferring one without `require`.
 */
struct use {
	const struct listener_state *listener;
	bool whole, serves_tcp;
};

static bool is_running(const struct status_source *source)
{
	return source->clusters;
}

static void set(json_t *object, const char *key, json_t *value)
{
	json_object_set_new_nocheck(object, key, value);
}

static json_t *count(uint64_t number)
{
	return json_integer((json_int_t)number);
}

static double seconds_until(uint32_t deadline)
{
	return ceil(ticks_to_seconds(MAX((int64_t)deadline + 1 - tick_now(), 0)));
}

static json_t *interfaces_report(const struct reporter *reporter)
{
	const struct status_source *source = reporter->source;
	const struct attached_interface *slots = source->backends->interfaces->slots;
	json_t *interfaces = json_array();

	if (source->dataplane->blank)
		return interfaces;
	for (char **name = source->intent->config->settings->interfaces; *name; name++) {
		const struct attached_interface *port = slots;

		while (port < slots + INTERFACE_SLOTS &&
		       (!port->ifindex || port->lost || strcmp(port->listed_as, *name) != 0))
			port++;
		if (port == slots + INTERFACE_SLOTS) {
			json_append(interfaces, "{ss ss}", "name", *name, "mode", "detached");
			json_add_line(reporter->report, "problems",
				      "interface %s does not have the program", *name);
			continue;
		}
		json_append(interfaces, "{ss so so ss sb sI ss*}", "name", *name, "device",
			    json_text(port->name), "through_tc",
			    exits_by_tc(source->dataplane->root, port - slots), "mode",
			    port->attachment.mode == XDP_CHOICE_GENERIC ? "generic" : "native",
			    "dispatcher", port->attachment.dispatcher, "program",
			    (json_int_t)port->attachment.id, "why_generic",
			    port->attachment.why_generic[0] ? port->attachment.why_generic
							    : nullptr);
	}
	return interfaces;
}

static json_t *listen_report(const struct service *service)
{
	json_t *listen = json_array();

	for (uint32_t i = 0; i < service->listener_count; i++)
		if (service->listeners[i].protocol == service->listeners[0].protocol)
			json_array_append_new(
				listen, json_string(show_listener(&service->listeners[i]).text));
	return listen;
}

static void note_use(struct reporter *reporter, const struct service *service,
		     const struct listener_state *listener)
{
	struct use *use = g_hash_table_lookup(reporter->uses, service->pool);

	if (!use)
		g_hash_table_insert(reporter->uses, service->pool, use = g_new0(struct use, 1));
	use->serves_tcp |= (service->protocols & SERVES_TCP) != 0;
	if (listener && (!use->listener || (!use->whole && !service->require[0] &&
					    steer_modes[service->steer].layout != LAYOUT_NODES))) {
		use->listener = listener;
		use->whole =
			!service->require[0] && steer_modes[service->steer].layout != LAYOUT_NODES;
	}
}

static void report_rings(struct reporter *reporter, const struct service *service, json_t *json)
{
	const struct status_source *source = reporter->source;
	const struct listener_state *file = snapshot_file_of(source->backends->live, service);
	const struct listener_state *first =
		service->listener_count
			? snapshot_overlap(source->backends->live, service->listeners, nullptr)
			: file;
	double moving = 0, settles_in = 0;
	bool all_down = file && file->all_down;

	for (uint32_t i = 0; i < service->listener_count; i++) {
		for (const struct listener_state *listener = nullptr;
		     (listener = snapshot_overlap(source->backends->live, &service->listeners[i],
						  listener));) {
			const struct ring_transition *transition = listener->transition;

			moving = MAX(moving, transition->moving);
			all_down |= listener->all_down;
			if (transition->latest)
				settles_in = MAX(settles_in,
						 seconds_until(transition_deadline(
							 transition, transition->latest,
							 xdp_last_untracked(source->dataplane))));
		}
	}
	note_use(reporter, service, first);
	if (first && first->base_ring && base_ring_fingerprint(first->base_ring))
		set(json, "ring_fingerprint", json_hex(base_ring_fingerprint(first->base_ring)));
	set(json, "moving", json_real(moving));
	set(json, "settles_in", json_real(settles_in));
	set(json, "all_down", json_boolean(all_down));
	if (all_down)
		json_add_line(reporter->report, "problems",
			      "service \"%s\": all backends are down, so %s", service->name,
			      explain_all_down(
				      config_pool(source->intent->config, service->pool, nullptr)));
}

static json_t *service_report(struct reporter *reporter, const struct service *service)
{
	uint32_t slot = service_slot(reporter->service_slots, service->name);
	struct service_traffic traffic = slot < SERVICE_SLOTS
						 ? count_service(reporter->source->dataplane, slot)
						 : (struct service_traffic){ 0 };
	json_t *json = json_pack(
		"{ss so s[s*s*] ss ss ss}", "name", service->name, "listen", listen_report(service),
		"protocol", service->protocols & SERVES_TCP ? "tcp" : nullptr,
		service->protocols & SERVES_UDP ? "udp" : nullptr, "pool", service->pool, "forward",
		forward_names[service->forward], "steer", steer_names[service->steer]);

	set(json, "proxy_protocol", json_boolean(service->proxy_protocol));
	set(json, "allow_prefixes", count(service->allow.count));
	set(json, "deny_prefixes", count(service->deny.count));
	if (service->publish)
		set(json, "publish", json_string(service->publish));
	if (service->rate_limit)
		set(json, "rate_limit", count(service->rate_limit));
	set(json, "packets", count(traffic.requests.packets));
	set(json, "bytes", count(traffic.requests.bytes));
	set(json, "reply_packets", count(traffic.replies.packets));
	set(json, "reply_bytes", count(traffic.replies.bytes));
	report_rings(reporter, service, json);
	return json;
}

static const char *health_of(const struct backend_state *backend, bool checked)
{
	if (!backend)
		return "unused";
	if (backend->down)
		return backend_is_pending(backend) ? "pending" : "down";
	return checked ? "up" : "unchecked";
}

static json_t *backend_report(struct reporter *reporter, const struct backend_state *backend,
			      const char *address, bool checked, struct packed_ring *packed)
{
	struct traffic traffic = backend ? count_backend(reporter->source->dataplane, backend->id)
					 : (struct traffic){ 0 };
	g_autofree char *trouble = backend ? backend_trouble(backend) : nullptr;
	json_t *json = json_object();

	set(json, "address", json_string(address));
	set(json, "health", json_string_nocheck(health_of(backend, checked)));
	set(json, "drained", json_boolean(g_hash_table_contains(reporter->drained, backend)));
	set(json, "share",
	    json_real(backend && packed ? packed_ring_share(packed, backend->id) : 0));
	set(json, "packets", count(traffic.packets));
	set(json, "bytes", count(traffic.bytes));
	set(json, "flows", count(backend ? backend->flows : 0));
	set(json, "opened",
	    count(backend ? count_opened(reporter->source->dataplane, backend->id) : 0));
	if (is_running(reporter->source))
		set(json, "open_rate",
		    json_real(backend ? round(backend->open_rate * 10) / 10 : 0));
	if (backend && backend->warming_step)
		set(json, "warming", json_true());
	if (trouble)
		set(json, "error", json_text(trouble));
	g_hash_table_add(reporter->listed, (void *)backend);
	return json;
}

static void report_backends(struct reporter *reporter, const struct pool *pool, bool checked,
			    struct packed_ring *packed, json_t *list)
{
	uint64_t weight = 0;

	for (uint32_t i = 0; i < pool->backend_count; i++)
		weight += pool->backends[i].backup ? 0 : pool->backends[i].weight;
	EACH_OF(backend, pool->backends, pool->backend_count) {
		json_t *json = backend_report(
			reporter,
			backends_find(reporter->source->backends, pool->name, &backend->at),
			backend->address, checked, packed);

		if (backend->name)
			set(json, "name", json_string(backend->name));
		if (backend->found_by)
			set(json, "dns", json_string(backend->found_by));
		if (backend->quic_id.length)
			set(json, "quic_id", json_string(show_quic_id(&backend->quic_id).text));
		set(json, "weight", count(backend->weight));
		if (backend->max_connections)
			set(json, "max_connections", count(backend->max_connections));
		set(json, "weight_share",
		    json_real(backend->backup || !weight
				      ? 0
				      : (double)backend->weight / (double)weight));
		set(json, "backup", json_boolean(backend->backup));
		json_array_append_new(list, json);
	}
}

static void report_cluster(struct reporter *reporter, const struct pool *pool, bool checked,
			   struct packed_ring *packed, json_t *json)
{
	const struct status_source *source = reporter->source;
	const struct topology *topology = clusters_topology(source->clusters, pool);
	const char *trouble = clusters_error(source->clusters, pool);
	uint32_t slots = 0;

	for (uint32_t i = 0; topology && i < topology->node_count; i++) {
		const struct redis_node *node = &topology->nodes[i];
		json_t *backend = backend_report(
			reporter, backends_find(source->backends, pool->name, &node->at),
			show_node(node).text, checked, packed);

		set(backend, "role", json_string(node->primary ? "primary" : "replica"));
		set(backend, "slots", count(node->slot_count));
		json_array_append_new(json_object_get(json, "backends"), backend);
		slots += node->slot_count;
	}
	if (clusters_has(source->clusters, pool))
		set(json, "cluster",
		    json_pack("{sb si so}", "reachable", !trouble, "slots", slots, "error",
			      json_text(trouble)));
	if (trouble)
		json_add_line(reporter->report, "problems", "pool \"%s\": %s", pool->name, trouble);
}

static json_t *migration_report(const struct migration *migration)
{
	json_t *json = json_pack("{sf sb}", "percent", migration->fraction * 100, "paused",
				 migration->paused);
	double seconds = (double)migration->pace.over / 1000;

	if (migration->pace.over) {
		set(json, "over", json_real(seconds));
		set(json, "remaining", json_real(ceil((1 - migration->fraction) * seconds)));
		set(json, "guard", json_text(migration->pace.guard));
	}
	return json;
}

static uint32_t count_failing_names(const struct status_source *source, const struct pool *pool)
{
	uint32_t failing = 0;

	EACH_OF(entry, pool->backends, pool->follows_dns ? pool->backend_count : 0) {
		g_autofree char *trouble = discovery_trouble(source->discovery, entry);

		failing += trouble != nullptr;
	}
	return failing;
}

static json_t *pool_report(struct reporter *reporter, const struct pool *pool)
{
	const struct status_source *source = reporter->source;
	const struct use *use = g_hash_table_lookup(reporter->uses, pool->name);
	const struct migration *migration = intent_migration(source->intent, pool->name);
	const char *verdict = json_get_text(source->intent->abandoned, pool->name);
	enum health_kind kind = use ? health_kind_of(pool, use->serves_tcp) : HEALTH_NONE;
	struct packed_ring *packed =
		use && use->listener ? use->listener->transition->packed : nullptr;
	g_autoptr(Pool) resolved = intent_resolve(source->intent, pool->name);
	json_t *backends = json_array();
	json_t *json = json_pack(
		"{ss ss ss so so}", "name", pool->name, "ring", ring_names[pool->ring], "health",
		kind == HEALTH_NONE ? "unchecked" : health_names[kind], "migration",
		migration ? migration_report(migration) : json_null(), "backends", backends);

	set(json, "all_down", json_string(all_down_names[pool->all_down]));
	if (verdict && !migration)
		set(json, "rolled_back_because", json_text(verdict));
	set(json, "dns_failing", count(count_failing_names(source, pool)));
	report_backends(reporter, resolved, kind != HEALTH_NONE, packed, backends);
	report_cluster(reporter, pool, kind != HEALTH_NONE, packed, json);
	g_hash_table_insert(reporter->pools, GSIZE_TO_POINTER(name_hash(pool->name)), json);
	return json;
}

/* Those that flows, or a migration, still use. Without a controller, a cluster's nodes come here
 * too. */
static void report_unlisted(struct reporter *reporter)
{
	const struct status_source *source = reporter->source;
	const struct root *root = source->dataplane->root;

	EACH_BACKEND(backend, source->backends) {
		json_t *pool =
			g_hash_table_lookup(reporter->pools, GSIZE_TO_POINTER(backend->pool));

		if (!pool || g_hash_table_contains(reporter->listed, backend) ||
		    !(root->backends[backend->id].flags & BACKEND_USED ||
		      backend_is_only_published(backend)) ||
		    (is_running(source) && !backend->hop))
			continue;

		const char *name = json_get_text(pool, "name");
		const struct use *use = g_hash_table_lookup(reporter->uses, name);
		json_t *json = backend_report(
			reporter, backend, show_endpoint(&backend->at).text,
			strcmp(json_get_text(pool, "health"), "unchecked") != 0,
			use && use->listener ? use->listener->transition->packed : nullptr);
		bool is_node = !is_running(source) &&
			       config_pool(source->intent->config, name, nullptr)->redis_cluster[0];

		if (!json_object_get(pool, "leaving"))
			set(pool, "leaving", json_array());
		json_array_append_new(json_object_get(pool, is_node ? "backends" : "leaving"),
				      json);
	}
}

static void report_counters(const struct status_source *source, json_t *report)
{
	static const char *const tables[] = { [TABLE_TRACKED] = "tracked", [TABLE_NAT] = "nat" };
	json_t *drops = json_object(), *events = json_object(), *flows = json_object();
	struct ring_memory memory = store_memory(source->dataplane);

	for (enum drop_reason reason = DROP_NONE + 1; reason < DROP_COUNT; reason++)
		set(drops, drop_names[reason].name, count(count_drops(source->dataplane, reason)));
	for (enum event_kind event = 0; event < EVENT_COUNT; event++)
		set(events, event_names[event].name, count(count_events(source->dataplane, event)));
	for (enum table_kind kind = 0; kind < TABLE_KINDS; kind++)
		set(flows, tables[kind],
		    json_pack("{so so so}", "entries", count(source->flows.entries[kind]), "size",
			      count(table_live(source->dataplane, kind)->limit), "bytes",
			      count(table_bytes(table_live(source->dataplane, kind)))));
	set(report, "drops", drops);
	set(report, "events", events);
	set(report, "flows", flows);
	set(report, "ring_memory",
	    json_pack("{so so so}", "bytes", count(memory.in_root + memory.in_arenas), "in_arenas",
		      count(memory.in_arenas), "arenas", count(memory.arenas)));
}

static void report_problems(const GPtrArray *problems, json_t *report)
{
	g_autoptr(GPtrArray) distinct = problems_distinct(problems);
	json_t *kinds = json_array();

	EACH_POINTER(const struct problem, problem, problems)
		json_add_line(report, "problems", "%s", problem->text);
	EACH_POINTER(const struct problem, problem, distinct)
		json_append(kinds, "{ss ss}", "kind", problem->kind, "fix", problem->fix);
	set(report, "problem_kinds", kinds);
}

static void report_controller(const struct status_source *source, json_t *report)
{
	const struct interfaces *interfaces = source->backends->interfaces;
	g_autoptr(GArray) vips = snapshot_vips(
		source->backends->live, !source->intent->out && interfaces_any_up(interfaces));
	json_t *list = json_array();
	bool attached = !config_needs_xdp(source->intent->config);

	EACH_ELEMENT(struct vip, vip, vips)
		json_append(list, "{ss sb}", "address", show_address(&vip->address).text, "served",
			    vip->served);
	EACH_INTERFACE(interface, interfaces)
		attached |= interface->current;
	set(report, "forwarding", json_boolean(attached));
	set(report, "vips", list);
	set(report, "swaps", count(source->swaps));
	report_problems(source->problems, report);
}

json_t *status_report(const struct status_source *source)
{
	const struct config *config = source->intent->config;
	json_t *services = json_array(), *pools = json_array();
	json_t *report = json_pack("{sb sb ss so sb s[]}", "controller", is_running(source),
				   "forwarding", true, "version", RINGLB_VERSION, "fingerprint",
				   json_hex(intent_fingerprint(source->intent)), "out",
				   source->intent->out, "problems");
	g_autoptr(GHashTable) slots = service_slots(source->dataplane->root);
	g_autoptr(GHashTable) uses =
		g_hash_table_new_full(g_str_hash, g_str_equal, nullptr, g_free);
	g_autoptr(GHashTable) drained = backends_drained(source->backends, source->intent);
	g_autoptr(GHashTable) listed = g_hash_table_new(nullptr, nullptr);
	g_autoptr(GHashTable) by_key = g_hash_table_new(nullptr, nullptr);
	struct reporter reporter = { source, report, slots, uses, drained, listed, by_key };

	if (!is_running(source))
		json_add_line(report, "problems",
			      "no controller is running: forwarding goes on, but health is frozen; "
			      "start it with `ringlb run`");
	set(report, "interfaces", interfaces_report(&reporter));
	EACH_SERVICE(service, config)
		json_array_append_new(services, service_report(&reporter, service));
	EACH_POOL(pool, config)
		json_array_append_new(pools, pool_report(&reporter, pool));
	report_unlisted(&reporter);
	set(report, "services", services);
	set(report, "pools", pools);
	report_counters(source, report);
	if (is_running(source))
		report_controller(source, report);
	return report;
}

json_t *migrations_report(const struct intent *intent)
{
	json_t *migrating = json_object();

	EACH_MIGRATION(migration, intent)
		json_object_set_new(migrating, migration->pool, migration_report(migration));
	return json_pack("{so sO}", "migrating", migrating, "rolled_back", intent->abandoned);
}

json_t *drain_report(const struct status_source *source, const char *pool,
		     const struct endpoint *at)
{
	const struct backend_state *backend = backends_find(source->backends, pool, at);
	g_autoptr(GHashTable) seen = g_hash_table_new(nullptr, nullptr);
	g_autoptr(GHashTable) drained = backends_drained(source->backends, source->intent);
	double sure_in = 0;
	bool in_use = false;

	EACH_LISTENER(listener, source->backends->live) {
		struct ring_transition *transition = listener->transition;

		if (!backend)
			break;

		/* NAT knows all of its flows, whatever moves. */
		uint32_t since = !forward_modes[listener->forward].translates &&
						 g_hash_table_add(seen, transition)
					 ? transition_leaving(transition, backend->id)
					 : 0;

		in_use |= packed_ring_share(transition->packed, backend->id) > 0;
		if (since)
			sure_in = MAX(sure_in, MAX(seconds_until(transition_deadline(
							   transition, since,
							   xdp_last_untracked(source->dataplane))),
						   1));
	}
	return json_pack("{so sb sb so sf so}", "packets",
			 count(backend ? count_backend(source->dataplane, backend->id).packets : 0),
			 "drained", !backend || g_hash_table_contains(drained, backend), "in_use",
			 in_use, "flows", count(backend ? backend->flows : 0), "sure_in", sure_in,
			 "sweeps", count(source->flows.passes));
}
