#include "controller/daemon.h"

#include <malloc.h>
#include <signal.h>
#include <systemd/sd-daemon.h>

#include "backends/clusters.h"
#include "base/log.h"
#include "controller/announcer.h"
#include "controller/change/migration_timer.h"
#include "controller/change/proposals.h"
#include "controller/flow_gc.h"
#include "controller/publish.h"
#include "controller/requests.h"
#include "dataplane/counters.h"
#include "dataplane/interfaces.h"

enum { TICK_MILLISECONDS = 100, HOT_HALF_LIFE_SECONDS = 30 };

static void tick(evutil_socket_t fd, short what, void *argument)
{
	struct controller *controller = argument;

	if (!controller->swaps)
		return;
	if (controller->untidy)
		tidy_up(controller);
	if (controller->warming || controller->refresh_error ||
	    snapshot_is_due(controller->snapshot, &controller->backends, tick_now(),
			    quiet_since(controller)))
		controller_refresh_soon(controller);
	migration_timer_tick(controller->migration_timer);
}

/* For what sends no notice when it changes. */
static void watch(evutil_socket_t fd, short what, void *argument)
{
	struct controller *controller = argument;

	if (!controller->swaps)
		return;
	clusters_watch(controller);
	if (interfaces_find_lost(controller))
		controller_refresh_soon(controller);
}

static void slow_tick(evutil_socket_t fd, short what, void *argument)
{
	struct controller *controller = argument;

	hot_slots_decay(controller->dataplane);
	if (controller->swaps)
		announce(controller);
	malloc_trim(0);
}

static void reloaded(json_t *result, const GError *error, void *user)
{
	if (error)
		log_error("reload failed, and the config in force stays: %s", error->message);
	sd_notify(0, "READY=1");
}

static void reload(evutil_socket_t signal, short what, void *controller)
{
	sd_notify(0, "RELOADING=1");
	changes_submit(controller, &(struct change){ json_pack("{ss}", "cause", "reload"),
						     .propose = propose_reload, .done = reloaded });
}

static void stop(evutil_socket_t signal, short what, void *argument)
{
	event_base_loopbreak(((struct controller *)argument)->base);
}

static void started(json_t *result, const GError *error, void *argument)
{
	struct controller *controller = argument;

	if (error)
		controller->fatal = g_error_copy(error);
	else
		controller->control = control_listen(controller->base, controller->state_dir,
						     serve_request, controller, &controller->fatal);
	if (controller->fatal) {
		event_base_loopbreak(controller->base);
		return;
	}
	flow_gc_now(controller->flow_gc);
	clusters_watch(controller);
	log_info("ringlb " RINGLB_VERSION " is forwarding, with fingerprint %s",
		 json_get_text(result, "fingerprint"));
	sd_notify(0, "READY=1");
}

static void run_loop(struct controller *controller)
{
	struct event_base *base = controller->base;
	struct event *events[] = { event_new(base, -1, EV_PERSIST, tick, controller),
				   event_new(base, -1, EV_PERSIST, watch, controller),
				   event_new(base, -1, EV_PERSIST, slow_tick, controller),
				   evsignal_new(base, SIGHUP, reload, controller),
				   evsignal_new(base, SIGTERM, stop, controller),
				   evsignal_new(base, SIGINT, stop, controller) };
	const struct timeval periods[] = { { 0, TICK_MILLISECONDS * 1000L },
					   { 1 },
					   { HOT_HALF_LIFE_SECONDS } };

	signal(SIGPIPE, SIG_IGN);
	for (size_t i = 0; i < G_N_ELEMENTS(events); i++)
		event_add(events[i], i < G_N_ELEMENTS(periods) ? &periods[i] : NULL);
	event_base_dispatch(base);
	for (size_t i = 0; i < G_N_ELEMENTS(events); i++)
		event_free(events[i]);
}

bool daemon_run(const char *state_dir, const char *config_path, bool force, GError **error)
{
	signal(SIGHUP, SIG_IGN); /* until there is a config to reload */

	g_autoptr(Config) config = config_load(config_path, error);
	g_autoptr(Controller) controller = config ? controller_new(state_dir, true, error) : NULL;

	if (!controller)
		return false;

	/* Rings come and go in megabytes, and fresh pages cost more than compiling them. */
	mallopt(M_MMAP_THRESHOLD, 32 << 20);
	mallopt(M_TRIM_THRESHOLD, 64 << 20);
	controller->config_path = g_canonicalize_filename(config_path, NULL);
	changes_submit(controller,
		       &(struct change){ json_pack("{ss sb}", "cause", "start", "force", force),
					 .config = g_steal_pointer(&config),
					 .propose = propose_start, .done = started,
					 .user = controller });
	run_loop(controller);
	sd_notify(0, "STOPPING=1");
	g_clear_pointer(&controller->changes, changes_free);
	if (controller->fatal) {
		g_propagate_error(error, controller->fatal);
		return false;
	}
	log_info(controller->detached ? "detached: forwarding has stopped"
				      : "the controller is stopping, and forwarding goes on with "
					"health frozen; `ringlb detach` stops it");
	return true;
}
