#include "doctor/rehearsal.h"

#include "controller/changes.h"
#include "controller/clusters.h"
#include "controller/compile.h"
#include "controller/probes.h"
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

struct controller *rehearsal_new(const char *state_dir, struct intent *intent, GError **error)
{
	g_autoptr(Controller) controller = g_new0(struct controller, 1);

	check_unchecked_pools(intent->config);
	controller->state_dir = g_strdup("/dev/null"); /* no file can be read or saved under it */
	controller->lock = -1;
	controller->intent = intent;
	controller->clusters = clusters_new();
	controller->steering = steering_new();
	servers_init(&controller->servers, controller);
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

static bool awaits_servers(struct controller *controller)
{
	bool pending = false;

	EACH_SERVER(server, &controller->servers) {
		server_start_check(server);
		pending |= server_is_pending(server);
	}
	return pending;
}

bool rehearsal_probe(struct controller *controller, GError **error)
{
	if (!clusters_follow(controller, controller->intent->config, error))
		return false;
	run_while(controller, awaits_clusters, CLUSTER_SECONDS);

	struct steering *steering =
		compile(controller, controller->intent, COMPILE_LINEUPS, NULL, error);

	if (!steering)
		return false;
	attend(controller, steering, false);
	steering_free(controller->steering);
	controller->steering = steering;
	run_while(controller, awaits_servers, PROBE_SECONDS);
	return true;
}
