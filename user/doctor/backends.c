/* What became of each backend's next hop and probes. */
#include "backends/clusters.h"
#include "backends/nexthop.h"
#include "base/problems.h"
#include "doctor/checks.h"

struct probe_counts {
	uint32_t passed, unprobed;
};

/* What `ringlb receive` must be told on one host, for all the services that it is a backend of. */
struct receive_setup {
	GString *vips;
	const struct listener_state *last;
	bool tunnelled;
	uint16_t gue_port;
};

struct backend_checks {
	json_t *findings;
	const struct dry_run *run;
	GHashTable *setups; /* by the address of a silent backend */
	bool *idle;	    /* by backend: it is drained, or of weight 0 */
};

static void setup_free(void *pointer)
{
	g_string_free(((struct receive_setup *)pointer)->vips, true);
	g_free(pointer);
}

static bool is_silent(const struct backend_state *backend)
{
	return backend->check && check_report(backend->check)->silent;
}

/* Listeners come in the order of their addresses, so a repeated VIP follows itself. */
static void receive_through(struct receive_setup *setup, const struct listener_state *listener)
{
	if (!setup->last || !address_equal(&setup->last->at.address, &listener->at.address))
		g_string_append_printf(setup->vips, " %s",
				       show_address(&listener->at.address).text);
	setup->last = listener;
	setup->tunnelled |= forward_modes[listener->forward].tunnels;
	if (listener->forward == FORWARD_GUE)
		setup->gue_port = listener->service->gue_port;
}

static GHashTable *gather_setups(const struct dry_run *run)
{
	GHashTable *setups = g_hash_table_new_full(address_hash, address_same, nullptr, setup_free);

	EACH_BACKEND(backend, &run->monitor->backends)
		if (is_silent(backend))
			g_hash_table_insert(setups, &backend->at.address,
					    NEW(struct receive_setup, g_string_new(nullptr)));
	EACH_LISTENER(listener, run->monitor->backends.staged) {
		for (uint32_t i = 0;
		     g_hash_table_size(setups) && !forward_modes[listener->forward].translates &&
		     i < listener->base_ring->count;
		     i++) {
			const struct backend_state *backend =
				run->monitor->backends.by_id[listener->base_ring->ids[i]];
			struct receive_setup *setup =
				g_hash_table_lookup(setups, &backend->at.address);

			if (setup)
				receive_through(setup, listener);
		}
	}
	return setups;
}

static bool *find_idle(const struct dry_run *run)
{
	bool *idle = g_new0(bool, run->monitor->backends.limit);
	g_autoptr(GHashTable) drained = backends_drained(&run->monitor->backends, run->intent);

	EACH_BASE_RING(base_ring, run->monitor->backends.staged)
		for (uint32_t i = 0; base_ring->members && i < base_ring->count; i++)
			idle[base_ring->ids[i]] = !base_ring->members->backends[i]->weight;
	EACH_BACKEND(backend, &run->monitor->backends)
		idle[backend->id] |= g_hash_table_contains(drained, backend);
	return idle;
}

static void suggest_receive(json_t *finding, const struct backend_state *backend,
			    const struct receive_setup *setup)
{
	struct shown host = show_address(&backend->at.address);
	g_autoptr(GString) options = g_string_new(nullptr);
	struct address source;

	if (setup->tunnelled &&
	    nexthop_source(backend->owner->network, backend->owner->staged, backend->hop,
			   address_family(&backend->at.address), &source))
		g_string_append_printf(options, " --from %s", show_address(&source).text);
	if (setup->gue_port)
		g_string_append_printf(options, " --gue-port %u", setup->gue_port);
	set_fix(finding, "unless a firewall is in the way, prepare it; this replaces what `ringlb "
			 "receive --status` shows there, so add other balancers and VIPs");
	set_command(
		finding, host.text,
		"ringlb receive --interface \"$(ip -o address show to %s | cut -d' ' -f2)\"%s%s",
		host.text, options->str, setup->vips->str);
}

static void report_probe(const struct backend_checks *context, const struct backend_state *backend,
			 enum level level)
{
	const struct receive_setup *setup =
		is_silent(backend) ? g_hash_table_lookup(context->setups, &backend->at.address)
				   : nullptr;
	const char *error = check_report(backend->check)->error, *advice = strstr(error, "; ");
	json_t *finding = find(context->findings, level, "probe", "pool \"%s\": backend %s: %.*s",
			       backend->pool_name, show_endpoint(&backend->at).text,
			       (int)(advice ? (size_t)(advice - error) : strlen(error)), error);

	if (setup && setup->last && backend->hop->state == HOP_READY)
		suggest_receive(finding, backend, setup);
	else if (advice)
		set_fix(finding, "%s", advice + 2);
	else if (is_silent(backend))
		set_fix(finding, "let this host through its firewall, and give it a route back");
	else
		set_fix(finding,
			"start or repair its server; `ss -ltnup` there shows what listens");
}

static void check_backend(const struct backend_checks *context, const struct backend_state *backend,
			  struct probe_counts *counts)
{
	enum level level = context->idle[backend->id] ? LEVEL_WARNING : LEVEL_FAULT;
	g_autofree char *no_route = network_explain(context->run->network, backend->hop);

	if (no_route) {
		g_autofree char *message =
			g_strdup_printf("pool \"%s\": backend %s: %s", backend->pool_name,
					show_endpoint(&backend->at).text, no_route);

		find_refusal(context->findings, level, "route", message);
	} else if (!backend->plan) {
		counts->unprobed++;
	} else if (backend_verdict(backend) == VERDICT_UP) {
		counts->passed++;
	} else if (backend_verdict(backend) == VERDICT_DOWN) {
		report_probe(context, backend, level);
	} else {
		set_fix(find(context->findings, level, "probe",
			     "pool \"%s\": backend %s had not answered when the doctor gave up",
			     backend->pool_name, show_endpoint(&backend->at).text),
			"repair it, or lower `timeout` under `health` to see how it fails");
	}
}

static void report_pool(const struct backend_checks *context, const struct pool *pool,
			const struct probe_counts *counts)
{
	const struct clusters *clusters = context->run->monitor->clusters;

	if (clusters_has(clusters, pool) && !clusters_topology(clusters, pool)) {
		const char *error = clusters_error(clusters, pool);

		set_fix(find(context->findings, LEVEL_FAULT, "cluster", "pool \"%s\": %s",
			     pool->name, error ? error : "no seed has answered"),
			"check `redis_cluster` and the password, with `redis-cli -h HOST -p PORT "
			"cluster shards`");
	}
	if (counts && counts->passed)
		find(context->findings, LEVEL_OK, "probe",
		     "pool \"%s\": %u backend%s passed a probe along the forwarding path",
		     pool->name, counts->passed, counts->passed == 1 ? "" : "s");
	if (counts && counts->unprobed)
		set_fix(find(context->findings, LEVEL_WARNING, "probe",
			     "pool \"%s\" serves only UDP and has no check, so just its next hops "
			     "were tried",
			     pool->name),
			"set `health`, to `{dns: NAME}` or to a TCP port");
}

void check_backends(json_t *findings, const struct dry_run *run)
{
	const struct config *config = run->intent->config;
	g_autoptr(GHashTable) by_pool =
		g_hash_table_new_full(g_str_hash, g_str_equal, nullptr, g_free);
	g_autoptr(GHashTable) setups = gather_setups(run);
	g_autoptr(GPtrArray) advice = problems_new();
	g_autofree bool *idle = find_idle(run);
	struct backend_checks context = { findings, run, setups, idle };

	EACH_BACKEND(backend, &run->monitor->backends) {
		if (!g_hash_table_contains(by_pool, backend->pool_name))
			g_hash_table_insert(by_pool, (void *)backend->pool_name,
					    g_new0(struct probe_counts, 1));
		check_backend(&context, backend, g_hash_table_lookup(by_pool, backend->pool_name));
	}
	EACH_POOL(pool, config)
		report_pool(&context, pool, g_hash_table_lookup(by_pool, pool->name));
	clusters_advise(run->monitor->clusters, config, advice);
	EACH_POINTER(const struct problem, problem, advice)
		set_fix(find_refusal(findings, LEVEL_FAULT, "cluster", problem->text), "%s",
			problem->text);
}
