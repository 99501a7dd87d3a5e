#include "controller/controller.h"

#include <unistd.h>

#include "backends/clusters.h"
#include "backends/probes.h"
#include "backends/routing.h"
#include "base/log.h"
#include "control/socket.h"
#include "controller/announcer.h"
#include "controller/change/migration_timer.h"
#include "controller/change/queue.h"
#include "controller/flow_gc.h"
#include "controller/metrics.h"
#include "controller/publish.h"
#include "dataplane/fragmenter.h"
#include "dataplane/instance.h"
#include "dataplane/interfaces.h"
#include "state/saved.h"

enum { REFRESH_DELAY_MICROSECONDS = 2000 };

static void refresh(evutil_socket_t fd, short what, void *argument)
{
	struct controller *controller = argument;
	int64_t began = g_get_monotonic_time();
	g_autoptr(GError) error = NULL, unattached = NULL;

	interfaces_attach(controller, controller->intent->config, &unattached);
	interfaces_prune(controller, controller->intent->config);
	publish(controller, prepare(controller, controller->intent, NULL, &error), NULL, &error);
	follow_up(controller);

	const char *trouble = error ? error->message : unattached ? unattached->message : NULL;

	if (trouble && g_strcmp0(trouble, controller->refresh_error))
		log_error("%s; trying again", trouble);
	g_free(controller->refresh_error);
	controller->refresh_error = g_strdup(trouble);
	controller->refresh_cost = trouble ? G_USEC_PER_SEC : g_get_monotonic_time() - began;
}

/* Waiting as long as the last one took leaves half of the time for commands, however large the
 * rings. */
void controller_refresh_soon(struct controller *controller)
{
	int64_t delay = MAX(REFRESH_DELAY_MICROSECONDS, controller->refresh_cost);

	if (controller->swaps && !evtimer_pending(controller->refresh, NULL))
		evtimer_add(controller->refresh,
			    (&(struct timeval){ delay / G_USEC_PER_SEC, delay % G_USEC_PER_SEC }));
}

void controller_notice(struct controller *controller)
{
	changes_poke(controller);
	controller_refresh_soon(controller);
}

GHashTable *drained_backends(const struct controller *controller)
{
	GHashTable *drained = g_hash_table_new(NULL, NULL);

	for (guint i = 0; i < controller->intent->drains->len; i++) {
		const struct drain *drain =
			&g_array_index(controller->intent->drains, struct drain, i);
		struct backend_state *backend =
			backends_find(&controller->backends, pool_key(drain->pool), &drain->at);

		if (backend)
			g_hash_table_add(drained, backend);
	}
	return drained;
}

static void network_changed(void *argument)
{
	struct controller *controller = argument;

	EACH_BACKEND(backend, &controller->backends)
		backend_start_check(backend);
	controller_notice(controller);
}

static void tables_are_due(void *controller)
{
	controller_refresh_soon(controller);
}

static void put_back(void *argument)
{
	struct controller *controller = argument;

	if (!controller->swaps || controller->detached)
		return;
	announce(controller);
	if (interfaces_find_lost(controller))
		controller_refresh_soon(controller);
}

static bool adopt(struct controller *controller, GError **error)
{
	struct dataplane *dataplane = controller->dataplane;

	controller->store = store_new(dataplane);
	if (dataplane->root)
		backends_adopt(&controller->backends, dataplane->root);
	if (!interfaces_adopt(controller, error))
		return false;
	for (enum table_kind kind = 0; kind < TABLE_KINDS; kind++)
		if (!table_open(dataplane, kind, &controller->tables[kind], error))
			return false;
	controller->snapshot = snapshot_adopt(controller->store, dataplane, error);
	return controller->snapshot;
}

/* What a live controller knows from compiling. The kernel's rings say nothing of drains, and keep a
 * drained backend if it is the last. */
static void find_all_down(struct controller *controller)
{
	g_autoptr(GHashTable) drained = drained_backends(controller);

	EACH_LISTENER(listener, controller->snapshot) {
		size_t count;
		const uint32_t *owners = packed_ring_owners(listener->transition->packed, &count);

		listener->all_down = true;
		for (size_t i = 0; listener->all_down && i < count; i++) {
			const struct backend_state *backend = controller->backends.by_id[owners[i]];

			listener->all_down = !backend || backend->down ||
					     g_hash_table_contains(drained, backend);
		}
	}
}

static bool open_dataplane(struct controller *controller, GError **error)
{
	uint64_t instance = instance_of(controller->state_dir);

	if (!controller->live)
		controller->dataplane = dataplane_open(controller->state_dir, error);
	else if (dataplane_find(instance, false, &controller->dataplane, error) &&
		 !controller->dataplane)
		controller->dataplane = dataplane_create(instance, error);
	return controller->dataplane;
}

static bool come_alive(struct controller *controller, GError **error)
{
	struct event_config *precise = event_config_new();

	event_config_set_flag(precise,
			      EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NO_CACHE_TIME);
	controller->base = event_base_new_with_config(precise);
	event_config_free(precise);
	if (!controller->base)
		return fail(error, "cannot make an event loop: %m");
	controller->refresh = evtimer_new(controller->base, refresh, controller);
	controller->changes = changes_new(controller);
	controller->flow_gc = flow_gc_new(controller);
	controller->migration_timer = migration_timer_new(controller);
	controller->network = network_new(controller->base, network_changed, controller, error);
	if (!controller->network || !probes_start(controller, error) ||
	    !(controller->resizer = resizer_new(controller->base, controller->dataplane,
						tables_are_due, controller, error)) ||
	    !(controller->fragmenter = fragmenter_new(controller->base, controller->dataplane,
						      controller->sender, error)))
		return false;
	network_on_removal(controller->network, put_back);
	routing_adopt(controller);
	if (controller->intent->config)
		controller->announced_table = controller->intent->config->settings->announce_table;
	return true;
}

struct controller *controller_new(const char *state_dir, bool live, GError **error)
{
	g_autoptr(Controller) controller = g_new0(struct controller, 1);

	controller->state_dir = g_canonicalize_filename(state_dir, NULL);
	controller->live = live;
	controller->clusters = clusters_new();
	backends_init(&controller->backends, controller);
	controller->lock = live ? saved_lock(state_dir, error) : -1;
	if ((live && controller->lock < 0) ||
	    !(controller->intent = saved_load(state_dir, error)) ||
	    !open_dataplane(controller, error) || !adopt(controller, error) ||
	    (live && !come_alive(controller, error)))
		return NULL;
	if (!live)
		find_all_down(controller);
	return g_steal_pointer(&controller);
}

void controller_free(struct controller *controller)
{
	if (!controller)
		return;
	changes_free(controller->changes);
	metrics_prune(controller, NULL);
	fragmenter_free(controller->fragmenter);
	resizer_free(controller->resizer);
	migration_timer_free(controller->migration_timer);
	flow_gc_free(controller->flow_gc);
	snapshot_free(controller->snapshot);
	g_hash_table_unref(controller->clusters);
	backends_clear(&controller->backends);
	probes_free(controller->probes);
	sender_free(controller->sender);
	g_clear_pointer(&controller->prober, prober_free);
	g_clear_pointer(&controller->network, network_free);
	g_clear_pointer(&controller->host_ports, ports_free);
	store_free(controller->store);
	dataplane_close(controller->dataplane);
	intent_free(controller->intent);
	if (controller->control)
		control_stop_listening(controller->control);
	if (controller->lock >= 0)
		close(controller->lock);
	control_free(
		controller->control); /* last, so that whoever detached can start another at once */
	g_clear_pointer(&controller->refresh, event_free);
	g_clear_pointer(&controller->base, event_base_free);
	g_free(controller->refresh_error);
	g_free(controller->config_path);
	g_free(controller->state_dir);
	g_free(controller);
}
