#include "backends/monitor.h"

#include "backends/probes.h"
#include "backends/routing.h"

/* How long a change waits. A neighbour that will answer at all does so well within HOP_WAIT. */
enum { HOP_WAIT_MILLISECONDS = 1200, CLUSTER_WAIT_MILLISECONDS = 3000 };

static void ignore(void *user)
{
}

static void topology_changed(void *argument)
{
	struct monitor *monitor = argument;

	monitor->topology_changes++;
	monitor->backends.changed(monitor->backends.user);
}

struct monitor *monitor_new(const struct monitor_options *options, GError **error)
{
	struct monitor *monitor = g_new0(struct monitor, 1);

	backends_init(&monitor->backends, options->interfaces, options->live);
	monitor->backends.changed = options->changed ? options->changed : ignore;
	monitor->backends.user = options->user;
	monitor->clusters =
		clusters_new(options->base, options->state_dir, topology_changed, monitor);
	monitor->discovery = discovery_new(options->base);
	monitor->probes = probes_new(options->base, &monitor->backends, error);
	if (monitor->probes)
		return monitor;
	monitor_free(monitor);
	return nullptr;
}

void monitor_free(struct monitor *monitor)
{
	if (!monitor)
		return;
	monitor_unstage(monitor);
	clusters_free(monitor->clusters);
	discovery_free(monitor->discovery);
	backends_clear(&monitor->backends);
	probes_free(monitor->probes);
	g_free(monitor);
}

void monitor_network_changed(struct monitor *monitor)
{
	EACH_BACKEND(backend, &monitor->backends)
		backend_start_check(backend);
	monitor->backends.changed(monitor->backends.user);
}

MonitorInput monitor_input(const struct monitor *monitor, enum compile_depth depth,
			   const struct intent *intent, const struct snapshot *draft)
{
	return (MonitorInput){ depth,
			       intent,
			       { backends_list(&monitor->backends), tick_now() },
			       clusters_topologies(monitor->clusters, intent->config),
			       monitor->backends.live,
			       draft };
}

void monitor_input_clear(MonitorInput *input)
{
	g_array_unref((GArray *)input->conditions.backends);
	g_hash_table_unref(input->topologies);
}

/* Unless the snapshot is the live one, this leaves alone the backends that are in use. */
static void activate_backends(struct monitor *monitor, const struct snapshot *snapshot)
{
	struct backends *backends = &monitor->backends;
	bool live = snapshot == backends->live;

	routing_assign(backends, snapshot);
	if (live)
		EACH_BACKEND(backend, backends)
			backend->configured = false;
	EACH_BASE_RING(base_ring, snapshot) {
		if (!live && snapshot_has_base_ring(backends->live, base_ring))
			continue;

		const struct pool *pool =
			config_pool(snapshot->config, base_ring->pool->name, nullptr);

		EACH_RING_BACKEND(backend, backends, base_ring) {
			backend->configured |= live;
			backend->provisional &= !live;
			if (!live && backend->configured)
				continue;
			backend->slow_start = (pool ?: base_ring->pool)->slow_start;
			backend->resets_when_down =
				(pool ?: base_ring->pool)->on_down == ON_DOWN_RESET;
		}
	}
	probes_assign(monitor->probes, snapshot);
}

static struct snapshot *compile_draft(struct monitor *monitor, const struct intent *intent,
				      GError **error)
{
	g_auto(MonitorInput) input =
		monitor_input(monitor, COMPILE_DRAFT, intent, monitor->backends.staged);
	struct snapshot *draft = compile(&input, error);

	if (draft)
		backends_admit(&monitor->backends, draft);
	return draft;
}

struct snapshot *monitor_draft(struct monitor *monitor, const struct intent *intent, GError **error)
{
	struct snapshot *draft = compile_draft(monitor, intent, error);

	if (draft)
		activate_backends(monitor, draft);
	return draft;
}

bool monitor_stage(struct monitor *monitor, const struct intent *intent, GError **error)
{
	struct snapshot *draft = compile_draft(monitor, intent, error);

	if (!draft)
		return false;
	snapshot_free((struct snapshot *)monitor->backends.staged);
	monitor->backends.staged = draft;
	activate_backends(monitor, draft);
	routing_stage(&monitor->backends, draft);
	return true;
}

void monitor_unstage(struct monitor *monitor)
{
	struct backends *backends = &monitor->backends;

	if (!backends->staged)
		return;
	routing_unstage(backends);
	snapshot_free((struct snapshot *)g_steal_pointer(&backends->staged));
	network_vips_changed(backends->network);
}

void monitor_activate(struct monitor *monitor)
{
	backends_keep(&monitor->backends, monitor->backends.live);
	activate_backends(monitor, monitor->backends.live);
}

static bool awaits(const struct backend_state *backend, int64_t waited)
{
	if (backend->other_hop && backend->other_hop->state == HOP_RESOLVING)
		return waited < HOP_WAIT_MILLISECONDS;
	if (backend->configured || !backend_is_pending(backend))
		return false;
	if (backend->hop->state == HOP_RESOLVING)
		return waited < HOP_WAIT_MILLISECONDS;
	return prober_is_worth_waiting(backend->owner->prober, waited,
				       backend->plan->health.timeout *
					       (int64_t)backend->plan->path_count);
}

bool monitor_is_ready(const struct monitor *monitor, int64_t waited)
{
	const struct backends *backends = &monitor->backends;

	EACH_BASE_RING(base_ring, backends->staged) {
		if (clusters_is_pending(monitor->clusters, base_ring->pool) &&
		    waited < CLUSTER_WAIT_MILLISECONDS)
			return false;
		for (uint32_t i = 0; i < base_ring->count; i++)
			if (awaits(backends->by_id[base_ring->ids[i]], waited))
				return false;
	}

	/* After a restart, flows may also need the next hops of backends that have left the config.
	 */
	if (!backends->live->config)
		EACH_BACKEND(backend, backends)
			if (awaits(backend, waited))
				return false;
	return true;
}
