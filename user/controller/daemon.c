#include "controller/daemon.h"

#include <malloc.h>
#include <signal.h>
#include <systemd/sd-daemon.h>

#include "base/log.h"
#include "base/memory.h"
#include "controller/change/dns_updater.h"
#include "controller/change/migration_timer.h"
#include "controller/lock.h"
#include "controller/requests.h"
#include "state/saved.h"

enum { TICK_MILLISECONDS = 100, REVIEW_SECONDS = 30 };

struct daemon {
	struct served served; /* the controller and its queue */
	struct migration_timer *migration_timer;
	struct dns_updater dns_updater;
	struct control *control; /* nullptr until the first change is live */
	struct instance_lock lock;
	bool homeless; /* the state folder is gone, and could not be made again */
	GError *fatal; /* why it could not start */
};

static void tick(evutil_socket_t fd, short what, void *argument)
{
	struct daemon *daemon = argument;
	struct controller *controller = daemon->served.controller;

	if (!daemon->control)
		return;
	controller_tick(controller);
	migration_timer_tick(daemon->migration_timer, controller->intent);
	dns_updater_tick(&daemon->dns_updater, controller->intent);
}

/* Without its folder, no command could reach the controller, and a reboot would lose its state. */
static void restore_folder(struct daemon *daemon)
{
	struct controller *controller = daemon->served.controller;
	const char *folder = controller->state_dir;
	g_autoptr(GError) error = nullptr;

	if (instance_lock_renew(&daemon->lock, folder, &error) &&
	    saved_restore(folder, controller->intent, &error) &&
	    control_listen_again(daemon->control, folder, &error))
		log_warning("%s was deleted, so the state in force is saved there again", folder);
	else if (!daemon->homeless)
		log_error("%s was deleted, and cannot be restored: %s", folder, error->message);
	daemon->homeless = error;
}

static void watch(evutil_socket_t fd, short what, void *argument)
{
	struct daemon *daemon = argument;
	struct controller *controller = daemon->served.controller;

	if (!daemon->control)
		return;
	controller_watch(controller);
	if (control_is_lost(controller->state_dir))
		restore_folder(daemon);
}

static void review(evutil_socket_t fd, short what, void *argument)
{
	struct daemon *daemon = argument;

	if (daemon->control)
		controller_review(daemon->served.controller);
	malloc_trim(0);
}

static void reloaded(const struct outcome *outcome, const GError *error, void *user)
{
	if (error)
		log_error("reload failed, and the config in force stays: %s", error->message);
	sd_notify(0, "READY=1");
}

static void reload(evutil_socket_t signal, short what, void *argument)
{
	struct daemon *daemon = argument;

	sd_notify(0, "RELOADING=1");
	queue_submit(daemon->served.queue, control_request_new(REQUEST_RELOAD, "reload"), reloaded,
		     nullptr);
}

static void stop(evutil_socket_t signal, short what, void *argument)
{
	event_base_loopbreak(((struct daemon *)argument)->served.controller->base);
}

static void started(const struct outcome *outcome, const GError *error, void *argument)
{
	struct daemon *daemon = argument;
	struct controller *controller = daemon->served.controller;

	if (error)
		daemon->fatal = g_error_copy(error);
	else
		daemon->control = control_listen(controller->base, controller->state_dir,
						 serve_request, &daemon->served, &daemon->fatal);
	if (daemon->fatal) {
		event_base_loopbreak(controller->base);
		return;
	}
	flow_gc_now(controller->flow_gc);
	clusters_watch(controller->monitor->clusters, controller->intent->config);
	log_info("ringlb " RINGLB_VERSION " is %s, with fingerprint %016" G_GINT64_MODIFIER "x",
		 config_needs_xdp(controller->intent->config) ? "forwarding" : "publishing",
		 outcome->fingerprint);
	sd_notify(0, "READY=1");
}

static void run_loop(struct daemon *daemon)
{
	struct event_base *base = daemon->served.controller->base;
	struct event *events[] = { event_new(base, -1, EV_PERSIST, tick, daemon),
				   event_new(base, -1, EV_PERSIST, watch, daemon),
				   event_new(base, -1, EV_PERSIST, review, daemon),
				   evsignal_new(base, SIGHUP, reload, daemon),
				   evsignal_new(base, SIGTERM, stop, daemon),
				   evsignal_new(base, SIGINT, stop, daemon) };
	const struct timeval periods[] = { { 0, TICK_MILLISECONDS * 1000L },
					   { 1 },
					   { REVIEW_SECONDS } };

	signal(SIGPIPE, SIG_IGN);
	for (size_t i = 0; i < G_N_ELEMENTS(events); i++)
		event_add(events[i], i < G_N_ELEMENTS(periods) ? &periods[i] : nullptr);
	event_base_dispatch(base);
	for (size_t i = 0; i < G_N_ELEMENTS(events); i++)
		event_free(events[i]);
}

/* Takes the request and the lock. */
static bool serve(struct controller *controller, struct control_request *start,
		  struct config_memo *memo, struct instance_lock lock, GError **error)
{
	struct queue *queue = queue_new(controller);
	struct daemon daemon = { { controller, queue, memo },
				 migration_timer_new(queue, &controller->monitor->backends,
						     controller->state_dir),
				 .dns_updater = { queue, controller->monitor->discovery },
				 .lock = lock };

	queue_submit(queue, start, started, &daemon);
	run_loop(&daemon);
	sd_notify(0, "STOPPING=1");
	queue_free(queue);
	migration_timer_free(daemon.migration_timer);
	controller_stop(controller);
	if (daemon.control)
		control_stop_listening(daemon.control);

	/* Replies go last, so that whoever detached can start another controller at once. */
	instance_lock_release(&daemon.lock);
	control_free(daemon.control);
	if (daemon.fatal) {
		g_propagate_error(error, daemon.fatal);
		return false;
	}
	log_info(controller->detached ? "detached: forwarding has stopped"
				      : "the controller is stopping, and forwarding goes on with "
					"health frozen; `ringlb detach` stops it");
	return true;
}

bool daemon_run(const char *state_dir, const char *config_path, bool force, GError **error)
{
	g_autoptr(ControlRequest) start = control_request_new(REQUEST_START, "start");

	signal(SIGHUP, SIG_IGN); /* until there is a config to reload */
	start->force = force;

	g_autoptr(ConfigMemo) memo = config_memo_new();
	g_autoptr(GBytes) text = config_read_file(config_path, error);
	struct instance_lock lock;

	start->config = text ? config_parse_next(memo, config_path, text, error) : nullptr;
	if (!start->config || !instance_lock_take(&lock, state_dir, error))
		return false;

	struct controller *controller =
		controller_new(state_dir, config_path, start->config, error);

	if (!controller) {
		instance_lock_release(&lock);
		return false;
	}

	reuse_freed_memory();

	bool done = serve(controller, g_steal_pointer(&start), memo, lock, error);

	controller_free(controller);
	return done;
}
