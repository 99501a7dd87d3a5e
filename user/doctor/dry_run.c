#include "doctor/dry_run.h"

#include "backends/clusters.h"
#include "backends/probes.h"
#include "compile/compile.h"
#include "controller/change/queue.h"
#include "controller/publish.h"
#include "dataplane/instance.h"

enum { CLUSTER_SECONDS = 5, PROBE_SECONDS = 30, POLL_MICROSECONDS = 20000 };

/* Backends that nobody checks still take traffic, so they get the default check. */
static void check_unchecked_pools(struct config *config)
{
	for (guint i = 0; i < config->pools->len; i++) {
		struct pool *pool = config->pools->pdata[i];

		if (pool->health.kind == HEALTH_NONE)
			pool->health.kind = HEALTH_DEFAULT;
	}
}

struct controller *dry_run_new(const char *state_dir, struct intent *intent, GError **error)
{
	g_autoptr(Controller) controller = g_new0(struct controller, 1);

	check_unchecked_pools(intent->config);
	controller->state_dir = g_strdup("/dev/null"); /* no file can be read or saved under it */
	controller->lock = -1;
	controller->intent = intent;
	controller->clusters = clusters_new();
	controller->snapshot = snapshot_new();
	backends_init(&controller->backends, controller);
	controller->base = event_base_new();
	if (!controller->base) {
		fail(error, "cannot make an event loop: %m");
		return NULL;
	}
	controller->changes = changes_new(controller);
	controller->dataplane = dataplane_create(instance_of(state_dir), error);
	if (!controller->dataplane)
		return NULL;
	controller->store = store_new(controller->dataplane);
	controller->network = network_new(controller->base, NULL, NULL, error);
	return controller->network && probes_start(controller, error) ? g_steal_pointer(&controller)
								      : NULL;
}

static void run_while(struct controller *controller, bool (*busy)(struct controller *controller),
		      int seconds)
{
	int64_t deadline = g_get_monotonic_time() + (int64_t)seconds * G_USEC_PER_SEC;

	while (busy(controller) && g_get_monotonic_time() < deadline) {
		event_base_loopexit(controller->base, &(struct timeval){ 0, POLL_MICROSECONDS });
		event_base_dispatch(controller->base);
	}
}

static bool awaits_clusters(struct controller *controller)
{
	const GPtrArray *pools = controller->intent->config->pools;

	for (guint i = 0; i < pools->len; i++) {
		const struct cluster *cluster = clusters_find(controller, pools->pdata[i]);

		if (cluster && !cluster_topology(cluster) && !follower_error(cluster->follower))
			return true;
	}
	return false;
}

static bool awaits_backends(struct controller *controller)
{
	bool pending = false;

	EACH_BACKEND(backend, &controller->backends) {
		backend_start_check(backend);
		pending |= backend_is_pending(backend);
	}
	return pending;
}

bool dry_run_probe(struct controller *controller, GError **error)
{
	if (!clusters_follow(controller, controller->intent->config, error))
		return false;
	run_while(controller, awaits_clusters, CLUSTER_SECONDS);

	struct snapshot *snapshot =
		compile(controller, controller->intent, COMPILE_BASE_RINGS, NULL, error);

	if (!snapshot)
		return false;
	activate_backends(controller, snapshot, false);
	snapshot_free(controller->snapshot);
	controller->snapshot = snapshot;
	run_while(controller, awaits_backends, PROBE_SECONDS);
	return true;
}
