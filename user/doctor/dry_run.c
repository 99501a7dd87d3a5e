#include "doctor/dry_run.h"

#include "dataplane/instance.h"
#include "dataplane/root_reader.h"

enum { CLUSTER_SECONDS = 5, PROBE_SECONDS = 30, POLL_MICROSECONDS = 20000 };

/* Backends that nobody checks still take traffic, so they get the default check. */
static void check_unchecked_pools(struct config *config)
{
	EACH_POOL(pool, config)
		if (pool->health.kind == HEALTH_NONE)
			pool->health.kind = HEALTH_DEFAULT;
}

struct dry_run *dry_run_new(const char *state_dir, struct intent *intent, GError **error)
{
	g_autoptr(DryRun) run = g_new(struct dry_run, 1);

	*run = (struct dry_run){ intent, event_base_new() };
	check_unchecked_pools(intent->config);
	if (!run->base)
		return fail_null(error, "cannot make an event loop: %m");
	run->dataplane = config_needs_xdp(intent->config)
				 ? dataplane_create(instance_of(state_dir), error)
				 : dataplane_blank(0);
	if (!run->dataplane || !(run->nothing = root_read(run->dataplane, error)) ||
	    !(run->network = network_new(run->base, nullptr, nullptr, error)))
		return nullptr;
	interfaces_init(&run->interfaces, run->dataplane, run->network, nullptr);
	run->monitor = monitor_new(
		&(struct monitor_options){ run->base, &run->interfaces, run->nothing }, error);
	return run->monitor ? g_steal_pointer(&run) : nullptr;
}

void dry_run_free(struct dry_run *run)
{
	monitor_free(run->monitor);
	snapshot_free(run->nothing);
	g_clear_pointer(&run->network, network_free);
	dataplane_close(run->dataplane);
	g_clear_pointer(&run->base, event_base_free);
	intent_free(run->intent);
	g_free(run);
}

static void run_while(struct dry_run *run, bool (*busy)(struct dry_run *run), int seconds)
{
	int64_t deadline = g_get_monotonic_time() + (int64_t)seconds * G_USEC_PER_SEC;

	while (busy(run) && g_get_monotonic_time() < deadline) {
		event_base_loopexit(run->base, &(struct timeval){ 0, POLL_MICROSECONDS });
		event_base_dispatch(run->base);
	}
}

static bool awaits_clusters(struct dry_run *run)
{
	EACH_POOL(pool, run->intent->config)
		if (clusters_is_pending(run->monitor->clusters, pool))
			return true;
	return false;
}

static bool awaits_backends(struct dry_run *run)
{
	bool pending = false;

	monitor_network_changed(run->monitor);
	EACH_BACKEND(backend, &run->monitor->backends)
		pending |= backend_is_pending(backend);
	return pending;
}

bool dry_run_probe(struct dry_run *run, GError **error)
{
	if (!clusters_follow(run->monitor->clusters, run->intent->config, error))
		return false;
	run_while(run, awaits_clusters, CLUSTER_SECONDS);
	if (!monitor_stage(run->monitor, run->intent, error))
		return false;
	run_while(run, awaits_backends, PROBE_SECONDS);
	return true;
}
