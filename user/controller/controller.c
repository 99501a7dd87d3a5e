#include "controller/controller.h"

#include "backends/open_rates.h"
#include "backends/resets.h"
#include "backends/routing.h"
#include "backends/udp_watch.h"
#include "base/log.h"
#include "base/problems.h"
#include "dataplane/counters.h"
#include "dataplane/instance.h"
#include "dataplane/root_reader.h"
#include "dataplane/sender.h"
#include "publish/file_reader.h"
#include "report/metrics_page.h"
#include "state/saved.h"

enum { REFRESH_DELAY_MICROSECONDS = 2000 };

struct snapshot *controller_compile(struct controller *controller, const struct intent *intent,
				    const struct snapshot *draft, GError **error)
{
	struct monitor *monitor = controller->monitor;
	g_autoptr(Snapshot) own = nullptr;

	/* A cluster can bring nodes that no change has staged. */
	if (!draft && monitor->topology_changes &&
	    !(draft = own = monitor_draft(monitor, intent, error)))
		return nullptr;
	clusters_judge(monitor->clusters, intent->config, &monitor->backends);
	controller->warming = backends_judge(&monitor->backends);

	g_auto(MonitorInput) input = monitor_input(monitor, COMPILE_LIVE, intent, draft);

	xdp_begin(controller->xdp, &input.conditions);
	return compile(&input, error);
}

/* A controller that starts with the saved config changes nothing, and a full disk must not keep it
 * from forwarding, nor from following DNS. */
static bool may_be_refused(const struct controller *controller, const struct intent *next)
{
	return next && (next->config != controller->intent->config ||
			(controller->swaps && next->answers == controller->intent->answers));
}

static bool save(struct controller *controller, const struct intent *next, GError **error)
{
	g_autoptr(GError) problem = nullptr;

	g_clear_pointer(&controller->early_save, saved_end_early);
	if (may_be_refused(controller, next))
		return saved_store(controller->state_dir, next, error);
	if (!saved_store(controller->state_dir, next, &problem))
		log_warning("%s", problem->message);
	return true;
}

/* Every publisher prepares before the save, and commits after it. If that fails, the old intent is
 * saved again. */
static bool save_and_commit(struct controller *controller, const struct snapshot *snapshot,
			    const struct intent *next, GError **error)
{
	if (!xdp_prepare(controller->xdp, snapshot, error) ||
	    !files_prepare(controller->files, snapshot, may_be_refused(controller, next), error) ||
	    (next && !save(controller, next, error)))
		return false;
	if (xdp_commit(controller->xdp, error))
		return true;
	if (next && controller->intent->config)
		saved_store(controller->state_dir, controller->intent, nullptr);
	return false;
}

static void announce_vips(struct controller *controller)
{
	g_autoptr(GArray) vips =
		snapshot_vips(controller->live, !controller->intent->out &&
							interfaces_any_up(&controller->interfaces));

	announce(&controller->announcer, controller->intent->config->settings->announce_table,
		 vips);
}

static void log_all_down(const struct snapshot *old, const struct snapshot *new)
{
	const struct service *told = nullptr;

	EACH_FRONTEND(listener, new)
	{
		const struct listener_state *past = snapshot_overlap(old, &listener->at, nullptr);

		if (listener->service == told || listener->all_down == (past && past->all_down) ||
		    !listener->base_ring->count)
			continue;
		told = listener->service;
		if (listener->all_down)
			log_error("service \"%s\": all backends are down, so %s", told->name,
				  explain_all_down(listener->base_ring->pool));
		else
			log_info("service \"%s\" has a healthy backend again", told->name);
	}
}

static bool slots_moved(const struct snapshot *old, const struct snapshot *new)
{
	EACH_LISTENER(listener, new) {
		const struct listener_state *past =
			steer_modes[listener->steer].port_per_slot
				? snapshot_overlap(old, &listener->at, nullptr)
				: nullptr;

		if (past && !XXH128_isEqual(past->transition->packed->owners.hash,
					    listener->transition->packed->owners.hash))
			return true;
	}
	return false;
}

bool controller_publish(struct controller *controller, struct snapshot *snapshot,
			struct intent **next, GError **error)
{
	bool done =
		snapshot && save_and_commit(controller, snapshot, next ? *next : nullptr, error);

	xdp_end(controller->xdp);
	controller->untidy = true;
	if (!done) {
		files_abort(controller->files);
		snapshot_free(snapshot);
		return false;
	}
	files_commit(controller->files);
	if (next) {
		intent_free(controller->intent);
		controller->intent = g_steal_pointer(next);
	}
	log_all_down(controller->live, snapshot);
	if (slots_moved(controller->live, snapshot) ||
	    resets_are_due(&controller->monitor->backends))
		flow_gc_now(controller->flow_gc);
	controller->retired = controller->live;
	controller->monitor->backends.live = controller->live = snapshot;
	controller->swaps++;
	announce_vips(controller);
	return true;
}

void controller_follow_up(struct controller *controller)
{
	if (!controller->retired)
		return;

	g_autoptr(GPtrArray) transitions = snapshot_transitions(controller->live);
	uint32_t now = tick_now();

	for (guint i = 0; i < transitions->len; i++)
		transition_start_clocks(transitions->pdata[i], now);
	monitor_activate(controller->monitor);
	g_clear_pointer(&controller->retired, snapshot_free);
}

static void refresh(evutil_socket_t fd, short what, void *argument)
{
	struct controller *controller = argument;
	int64_t began = g_get_monotonic_time();
	g_autoptr(GError) error = nullptr, unattached = nullptr;

	xdp_attach(controller->xdp, controller->intent->config, &unattached);
	interfaces_prune(&controller->interfaces, controller->intent->config);
	controller_publish(controller,
			   controller_compile(controller, controller->intent, nullptr, &error),
			   nullptr, &error);
	controller_follow_up(controller);

	const char *trouble = error ? error->message : unattached ? unattached->message : nullptr;

	if (trouble && g_strcmp0(trouble, controller->refresh_error))
		log_error("%s; trying again", trouble);
	g_free(controller->refresh_error);
	controller->refresh_error = g_strdup(trouble);
	controller->refresh_cost = trouble ? G_USEC_PER_SEC : g_get_monotonic_time() - began;
}

/* Bursts make one swap. Waiting as long as the last one took leaves half of the time for commands,
 * however large the rings. */
static void refresh_soon(struct controller *controller)
{
	int64_t delay = MAX(REFRESH_DELAY_MICROSECONDS, controller->refresh_cost);

	if (controller->swaps && !evtimer_pending(controller->refresh, nullptr))
		evtimer_add(controller->refresh,
			    (&(struct timeval){ delay / G_USEC_PER_SEC, delay % G_USEC_PER_SEC }));
}

static void backends_changed(void *argument)
{
	struct controller *controller = argument;

	if (controller->news)
		controller->news(controller->news_user);
	refresh_soon(controller);
}

static void network_changed(void *argument)
{
	struct controller *controller = argument;

	monitor_network_changed(controller->monitor);
	if (nat_gc_review(flow_gc_nat(controller->flow_gc)))
		flow_gc_now(controller->flow_gc);
}

/* Somebody has deleted a route or a tc filter that may have been ours. */
static void put_back(void *argument)
{
	struct controller *controller = argument;

	if (!controller->swaps || controller->detached)
		return;
	announce_vips(controller);
	if (xdp_find_lost(controller->xdp))
		refresh_soon(controller);
}

void controller_tick(struct controller *controller)
{
	struct conditions now = { controller->live->backends, tick_now(),
				  xdp_last_untracked(controller->dataplane) };

	if (controller->untidy) {
		xdp_tidy(controller->xdp);
		saved_tidy(controller->state_dir, controller->intent);
		controller->untidy = false;
	}
	if (controller->warming || controller->refresh_error ||
	    snapshot_is_due(controller->live, &now))
		refresh_soon(controller);
}

static GPtrArray *controller_problems(const struct controller *controller)
{
	GPtrArray *problems = problems_new();

	problems_extend(problems, controller->live->problems);
	clusters_advise(controller->monitor->clusters, controller->intent->config, problems);
	if (controller->refresh_error)
		problem_add(problems, "cannot_publish",
			    "failover waits until the cause, which the log names, is mended",
			    "health and next hops are not taking effect: %s",
			    controller->refresh_error);
	discovery_problems(controller->monitor->discovery, controller->intent->config, problems);
	xdp_problems(controller->xdp, problems);
	files_problems(controller->files, problems);
	nat_gc_problems(flow_gc_nat(controller->flow_gc), problems);
	flow_gc_problems(controller->flow_gc, problems);
	drop_history_problems(&controller->drops, problems);
	return problems;
}

static void log_problems(struct controller *controller)
{
	g_autoptr(GPtrArray) before = controller->logged_problems;

	controller->logged_problems = controller_problems(controller);
	problems_log(before, controller->logged_problems);
}

/* For what sends no notice when it changes. */
void controller_watch(struct controller *controller)
{
	clusters_watch(controller->monitor->clusters, controller->intent->config);
	if (xdp_watch(controller->xdp))
		refresh_soon(controller);
	if (files_watch(controller->files))
		refresh_soon(controller);
	udp_watch(&controller->monitor->backends);
	open_rates_sample(&controller->monitor->backends);
	drop_history_sample(&controller->drops, controller->dataplane);
	log_problems(controller);
}

void controller_review(struct controller *controller)
{
	if (controller->xdp)
		hot_slots_decay(controller->dataplane);
	announce_vips(controller);
}

struct status_source controller_source(const struct controller *controller)
{
	return (struct status_source){ controller->intent,
				       controller->dataplane,
				       &controller->monitor->backends,
				       flow_gc_counts(controller->flow_gc),
				       controller->monitor->clusters,
				       .discovery = controller->monitor->discovery,
				       .swaps = controller->swaps };
}

json_t *controller_status(const struct controller *controller)
{
	g_autoptr(GPtrArray) problems = controller_problems(controller);
	struct status_source source = controller_source(controller);

	source.problems = problems;
	return status_report(&source);
}

/* This runs in a child that is about to end, which frees the report. */
static void write_metrics(GString *page, void *argument)
{
	const struct controller *controller = argument;

	if (controller->swaps)
		metrics_page(page, controller_status(controller));
}

static bool make_loop(struct controller *controller, GError **error)
{
	struct event_config *precise = event_config_new();

	event_config_set_flag(precise,
			      EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NO_CACHE_TIME);
	controller->base = event_base_new_with_config(precise);
	event_config_free(precise);
	return controller->base || fail(error, "cannot make an event loop: %m");
}

static struct dataplane *find_or_create(uint64_t instance, GError **error)
{
	struct dataplane *found;

	if (!dataplane_find(instance, false, &found, error))
		return nullptr;
	return found ? found : dataplane_create(instance, error);
}

/* A program that is attached is adopted even if no config needs it, so that it can be detached. */
static bool adopt(struct controller *controller, const struct config *config, GError **error)
{
	const struct config *saved = controller->intent->config;
	uint64_t instance = instance_of(controller->state_dir);

	if (config_needs_xdp(config) || (saved && config_needs_xdp(saved)))
		controller->dataplane = find_or_create(instance, error);
	else if (!dataplane_find(instance, false, &controller->dataplane, nullptr) ||
		 !controller->dataplane)
		controller->dataplane = dataplane_blank(instance);
	if (!controller->dataplane || !(controller->live = root_read(controller->dataplane, error)))
		return false;
	files_read(controller->live, controller->intent);
	return true;
}

static bool start_xdp(struct controller *controller, GError **error)
{
	controller->xdp =
		xdp_publisher_new(controller->base, controller->dataplane, &controller->interfaces,
				  &controller->monitor->backends, error);
	return controller->xdp;
}

static bool start_parts(struct controller *controller, GError **error)
{
	const struct config *saved = controller->intent->config;
	struct event_base *base = controller->base;
	struct dataplane *dataplane = controller->dataplane;

	controller->refresh = evtimer_new(base, refresh, controller);
	controller->announcer.table = saved ? saved->settings->announce_table : 0;
	controller->metrics =
		(struct metrics_ports){ base,
					{ write_metrics, dataplane->maps, MAP_COUNT, controller } };
	if (!(controller->network = network_new(base, network_changed, controller, error)))
		return false;
	network_on_removal(controller->network, put_back);
	interfaces_init(&controller->interfaces, dataplane, controller->network, saved);
	controller->monitor = monitor_new(
		&(struct monitor_options){ base, &controller->interfaces, controller->live,
					   controller->state_dir, backends_changed, controller },
		error);
	if (!controller->monitor)
		return false;

	struct backends *backends = &controller->monitor->backends;

	backends_complete_pools(backends, controller->intent);
	routing_adopt(backends, saved);
	controller->flow_gc = flow_gc_new(base, dataplane, backends);
	controller->files = file_publisher_new(saved);
	return dataplane->blank || start_xdp(controller, error);
}

/* The other parts point at the controller's dataplane, so it changes in place. */
static void exchange_dataplanes(struct dataplane *a, struct dataplane *b)
{
	struct dataplane held = *a;

	*a = *b;
	*b = held;
}

bool controller_load_xdp(struct controller *controller, const struct config *config, GError **error)
{
	if (controller->xdp || !config_needs_xdp(config))
		return true;

	struct backends *backends = &controller->monitor->backends;
	g_autoptr(Dataplane) other = find_or_create(controller->dataplane->instance, error);

	if (!other)
		return false;
	exchange_dataplanes(controller->dataplane, other);
	/* Reports read the live root, so there must be one before the change has been made. */
	if ((backends->sender = sender_new(controller->dataplane, error)) &&
	    start_xdp(controller, error) && xdp_prepare(controller->xdp, controller->live, error) &&
	    xdp_commit(controller->xdp, error))
		return true;
	g_clear_pointer(&controller->xdp, xdp_publisher_free);
	g_clear_pointer(&backends->sender, sender_free);
	exchange_dataplanes(controller->dataplane, other);
	return false;
}

struct controller *controller_new(const char *state_dir, const char *config_path,
				  const struct config *config, GError **error)
{
	struct controller *controller = g_new0(struct controller, 1);

	controller->state_dir = g_canonicalize_filename(state_dir, nullptr);
	controller->config_path = g_canonicalize_filename(config_path, nullptr);
	if ((controller->intent = saved_load(state_dir, error)) &&
	    adopt(controller, config, error) && make_loop(controller, error) &&
	    start_parts(controller, error))
		return controller;
	controller_free(controller);
	return nullptr;
}

void controller_stop(struct controller *controller)
{
	metrics_prune(&controller->metrics, nullptr);
	g_clear_pointer(&controller->xdp, xdp_publisher_free);
	g_clear_pointer(&controller->files, file_publisher_free);
	g_clear_pointer(&controller->flow_gc, flow_gc_free);
	g_clear_pointer(&controller->monitor, monitor_free);
	g_clear_pointer(&controller->network, network_free);
}

void controller_free(struct controller *controller)
{
	controller_stop(controller);
	snapshot_free(controller->live);
	dataplane_close(controller->dataplane);
	intent_free(controller->intent);
	g_clear_pointer(&controller->refresh, event_free);
	g_clear_pointer(&controller->base, event_base_free);
	g_clear_pointer(&controller->logged_problems, g_ptr_array_unref);
	g_free(controller->refresh_error);
	g_free(controller->config_path);
	g_free(controller->state_dir);
	g_free(controller);
}
