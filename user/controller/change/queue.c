#include "controller/change/queue.h"

#include "backends/nexthop.h"
#include "backends/precheck.h"
#include "backends/routing.h"
#include "base/log.h"
#include "controller/change/describe.h"
#include "controller/change/harm.h"
#include "controller/change/preflight.h"
#include "controller/change/propose_backend.h"
#include "controller/change/propose_config.h"
#include "controller/change/propose_deny.h"
#include "controller/change/propose_migration.h"
#include "controller/controller.h"
#include "state/saved.h"

enum { MOST_QUEUED = 1024, POLL_MILLISECONDS = 20, DNS_WAIT_SECONDS = 10 };

static proposer *const proposers[REQUEST_KINDS] = {
	[REQUEST_PLAN] = propose_apply,	       [REQUEST_APPLY] = propose_apply,
	[REQUEST_ADD] = propose_edit,	       [REQUEST_REMOVE] = propose_edit,
	[REQUEST_WEIGHT] = propose_edit,       [REQUEST_DRAIN] = propose_drain,
	[REQUEST_ENABLE] = propose_drain,      [REQUEST_MIGRATE] = propose_migrate,
	[REQUEST_ROLLBACK] = propose_rollback, [REQUEST_IN_OUT] = propose_in_out,
	[REQUEST_START] = propose_start,       [REQUEST_RELOAD] = propose_reload,
	[REQUEST_STEP] = propose_step,	       [REQUEST_DENY] = propose_deny,
	[REQUEST_UNDENY] = propose_deny,       [REQUEST_ANSWERS] = propose_answers,
};

struct change {
	struct proposal proposal;
	change_done *done;
	void *user;
};

struct queue {
	struct controller *controller;
	GQueue waiting;
	struct event *turn;

	struct change *active;
	struct precheck *precheck;
	bool resolving;		   /* it waits for DNS, and is not staged yet */
	int64_t began_at;	   /* that wait, or the one for probes */
	uint64_t topology_changes; /* that its staged snapshot knows of */
};

static struct change *change_new(struct control_request *request, change_done *done, void *user)
{
	return NEW(struct change, { request }, .done = done, .user = user);
}

static void report_and_clear(struct change *change, const GError *error)
{
	change->done(error ? nullptr : &change->proposal.outcome, error, change->user);
	outcome_clear(&change->proposal.outcome);
	intent_free(change->proposal.next);
}

static void finish(struct change *change, const GError *error)
{
	report_and_clear(change, error);
	control_request_free((struct control_request *)change->proposal.request);
	g_free(change);
}

static void wake_after(struct queue *queue, int milliseconds)
{
	evtimer_add(queue->turn, (&(struct timeval){ 0, milliseconds * 1000L }));
}

static bool suits_host(const struct controller *controller, struct change *change, GError **error)
{
	const struct config *config = change->proposal.next->config;
	const struct config *in_force = controller->live->config;

	if (config == in_force)
		return true;
	if (!files_check(controller->files, config, error))
		return false;
	for (char **name = config->settings->interfaces;
	     (controller->xdp || config_needs_xdp(config)) && *name; name++)
		if (!interface_check(&controller->interfaces, in_force, config, name, error))
			return false;
	return preflight(controller->network, controller->live, config, error);
}

static bool propose(const struct controller *controller, struct change *change, GError **error)
{
	const struct control_request *request = change->proposal.request;

	change->proposal =
		(struct proposal){ request,
				   controller->intent,
				   controller->live,
				   controller->state_dir,
				   controller->config_path,
				   controller->monitor->discovery,
				   intent_copy(controller->intent),
				   .force = request->force || request->kind == REQUEST_PLAN };
	return proposers[request->kind](&change->proposal, error) &&
	       (!change->proposal.outcome.summary || suits_host(controller, change, error));
}

static void describe_plan(const struct controller *controller, struct proposal *proposal,
			  GError **error)
{
	g_auto(MonitorInput) input =
		monitor_input(controller->monitor, COMPILE_PLAN, proposal->next, nullptr);
	g_autoptr(Snapshot) snapshot = compile(&input, error);

	if (snapshot)
		describe_moves(controller->live, snapshot, &proposal->outcome);
	g_clear_pointer(&proposal->next, intent_free);
}

static bool follows_dns(const struct config *config)
{
	EACH_POOL(pool, config)
		if (pool->follows_dns)
			return true;
	return false;
}

void queue_plan(struct queue *queue, struct control_request *request, change_done *done, void *user)
{
	g_autoptr(GError) error = nullptr;

	if (follows_dns(request->config)) {
		queue_submit(queue, request, done, user);
		return;
	}

	struct change *change = change_new(request, done, user);

	if (propose(queue->controller, change, &error))
		describe_plan(queue->controller, &change->proposal, &error);
	finish(change, error);
}

static struct precheck *start_precheck(const struct backends *backends,
				       const struct proposal *proposal)
{
	const struct control_request *request = proposal->request;
	struct precheck_options options = { proposal->next,
					    request->pool ? backends_find(backends, request->pool,
									  &proposal->returning)
							  : nullptr,
					    request->kind == REQUEST_ENABLE, proposal->force };

	return precheck_start(backends, &options);
}

static bool stage(struct queue *queue, GError **error)
{
	struct monitor *monitor = queue->controller->monitor;
	const struct proposal *proposal = &queue->active->proposal;

	g_clear_pointer(&queue->precheck, precheck_free);
	if (!monitor_stage(monitor, proposal->next, error))
		return false;
	queue->topology_changes = monitor->topology_changes;
	if (queue->controller->swaps)
		queue->precheck = start_precheck(&monitor->backends, proposal);
	return true;
}

/* Returns whether the change goes on. If not, it has failed or has nothing to do. */
static bool begin(struct queue *queue, GError **error)
{
	struct controller *controller = queue->controller;
	struct proposal *proposal = &queue->active->proposal;

	if (!propose(controller, queue->active, error))
		return false;
	if (!proposal->outcome.summary) {
		if (proposal->request->kind == REQUEST_PLAN)
			describe_plan(controller, proposal, error);
		return false;
	}
	discovery_follow(controller->monitor->discovery, proposal->next);
	queue->began_at = g_get_monotonic_time();
	return true;
}

static bool brings_config(const struct queue *queue)
{
	return queue->active->proposal.next->config != queue->controller->live->config;
}

static bool awaits_names(const struct queue *queue)
{
	return brings_config(queue) &&
	       g_get_monotonic_time() - queue->began_at <
		       DNS_WAIT_SECONDS * (int64_t)G_USEC_PER_SEC &&
	       discovery_is_pending(queue->controller->monitor->discovery,
				    queue->active->proposal.next);
}

/* A controller starts whatever DNS says, and follows a name from when it resolves. */
static bool take_answers(struct queue *queue, GError **error)
{
	const struct controller *controller = queue->controller;
	struct proposal *proposal = &queue->active->proposal;
	g_autoptr(GError) unresolved = nullptr;

	json_decref(proposal->next->answers);
	proposal->next->answers = discovery_answers(proposal->discovery, proposal->next);
	if (!controller->swaps || discovery_check(proposal->discovery, proposal->next->config,
						  controller->intent->config, &unresolved))
		return true;
	if (proposal->request->kind == REQUEST_PLAN)
		outcome_add(&proposal->outcome, LIST_BREAKS, "%s", unresolved->message);
	if (!proposal->force)
		g_propagate_error(error, g_steal_pointer(&unresolved));
	return proposal->force;
}

/* Once its names have been looked up. Returns whether the change is staged. */
static bool proceed(struct queue *queue, GError **error)
{
	struct controller *controller = queue->controller;
	struct proposal *proposal = &queue->active->proposal;

	if (brings_config(queue) && !take_answers(queue, error))
		return false;
	if (proposal->request->kind == REQUEST_PLAN) {
		describe_plan(controller, proposal, error);
		return false;
	}
	if (!controller_load_xdp(controller, proposal->next->config, error) ||
	    !clusters_follow(controller->monitor->clusters, proposal->next->config, error))
		return false;
	if (controller->swaps && brings_config(queue))
		controller->early_save = saved_start_early(controller->state_dir, proposal->next);
	if (!stage(queue, error))
		return false;

	/* Only now, since no answer was read while all that took its time. */
	queue->began_at = g_get_monotonic_time();
	return true;
}

static bool is_ready(const struct queue *queue)
{
	int64_t waited = (g_get_monotonic_time() - queue->began_at) / 1000;

	return monitor_is_ready(queue->controller->monitor, waited) &&
	       precheck_is_over(queue->precheck, waited);
}

static bool commit(struct queue *queue, GError **error)
{
	struct controller *controller = queue->controller;
	struct monitor *monitor = controller->monitor;
	const struct snapshot *draft = monitor->backends.staged;
	struct proposal *proposal = &queue->active->proposal;
	struct outcome *outcome = &proposal->outcome;
	const struct config *config = proposal->next->config;

	if (!metrics_open(&controller->metrics, config, error) ||
	    !xdp_attach(controller->xdp, config, error) ||
	    (config != controller->intent->config &&
	     (!nexthops_check(&monitor->backends, error) ||
	      !routing_check_sources(&monitor->backends, draft, error))))
		return false;

	struct snapshot *snapshot = controller_compile(controller, proposal->next, draft, error);

	if (snapshot && !proposal->force && !keeps_services_up(monitor, snapshot, error))
		g_clear_pointer(&snapshot, snapshot_free);
	if (snapshot) {
		describe_moves(controller->live, snapshot, outcome);
		warn_of_failures(monitor, queue->precheck, snapshot, outcome);
		if (!proposal->routine)
			intent_record(proposal->next, proposal->request->cause, outcome->summary,
				      outcome->lists[LIST_CHANGES]);
	}
	if (!controller_publish(controller, snapshot, &proposal->next, error))
		return false;
	if (!proposal->routine)
		log_info("%s: %s", proposal->request->cause, outcome->summary);
	return true;
}

/* Exchanges what the controller knows of the host with what the change has found. A second call
 * undoes that. */
static void switch_host(struct queue *queue)
{
	routing_switch(&queue->controller->monitor->backends);
	precheck_switch(queue->precheck);
}

static void log_refusal(const struct outcome *outcome, const GError *error, void *user)
{
	if (error)
		log_error("the config file has changed, but the saved config stays in force: %s",
			  error->message);
}

static void end(struct queue *queue, const GError *error)
{
	struct controller *controller = queue->controller;
	struct change *change = g_steal_pointer(&queue->active);
	const struct intent *next = change->proposal.next;

	g_clear_pointer(&controller->early_save, saved_end_early);
	if (error && controller->swaps)
		saved_tidy(controller->state_dir, controller->intent);
	if (controller->monitor->backends.staged) {
		interfaces_prune(&controller->interfaces, controller->live->config);
		metrics_prune(&controller->metrics, controller->intent->config);
	}
	if (controller->swaps) {
		clusters_prune(controller->monitor->clusters, controller->intent->config);
		discovery_prune(controller->monitor->discovery, controller->intent);
	}
	if (!error && next)
		controller->intent->file_digest =
			next->file_digest; /* saved with the next change */
	if (!error)
		change->proposal.outcome.fingerprint = intent_fingerprint(controller->intent);
	if (!error && change->proposal.reloads)
		g_queue_push_head(&queue->waiting,
				  change_new(control_request_new(REQUEST_RELOAD, "start"),
					     log_refusal, nullptr));
	finish(change, error);
	g_clear_pointer(&queue->precheck, precheck_free);
	monitor_unstage(controller->monitor);
	controller_follow_up(controller);
	if (error)
		backends_discard_provisional(&controller->monitor->backends);
	if (queue->waiting.length)
		wake_after(queue, 0);
}

static void take_turn(evutil_socket_t fd, short what, void *argument)
{
	struct queue *queue = argument;
	g_autoptr(GError) error = nullptr;
	bool going = true;

	if (!queue->active) {
		queue->active = g_queue_pop_head(&queue->waiting);
		if (!queue->active)
			return;
		going = queue->resolving = begin(queue, &error);
	}
	if (queue->resolving) {
		queue->resolving = awaits_names(queue);
		going = queue->resolving || proceed(queue, &error);
	} else if (going &&
		   queue->topology_changes != queue->controller->monitor->topology_changes) {
		going = stage(queue, &error);
	}
	if (going && (queue->resolving || !is_ready(queue))) {
		g_clear_pointer(&queue->controller->early_save, saved_end_early);
		wake_after(queue, POLL_MILLISECONDS);
		return;
	}
	if (going && precheck_passed(queue->precheck, &error)) {
		switch_host(queue);
		if (!commit(queue, &error))
			switch_host(queue);
	}
	end(queue, error);
}

/* What the active change waits for may have happened. */
static void hear_news(void *argument)
{
	struct queue *queue = argument;

	if (queue->active)
		wake_after(queue, 0);
}

struct queue *queue_new(struct controller *controller)
{
	struct queue *queue = g_new(struct queue, 1);

	*queue = (struct queue){ controller,
				 .turn = evtimer_new(controller->base, take_turn, queue) };
	controller->news = hear_news;
	controller->news_user = queue;
	return queue;
}

void queue_free(struct queue *queue)
{
	g_autoptr(GError) error = nullptr;

	fail(&error, "the controller is stopping, and the change was not made");
	if (queue->active)
		finish(queue->active, error);
	while (queue->waiting.length)
		finish(g_queue_pop_head(&queue->waiting), error);
	precheck_free(queue->precheck);
	queue->controller->news = nullptr;
	event_free(queue->turn);
	g_free(queue);
}

void queue_submit(struct queue *queue, struct control_request *request, change_done *done,
		  void *user)
{
	struct change *change = change_new(request, done, user);
	g_autoptr(GError) error = nullptr;

	if (queue->waiting.length == MOST_QUEUED) {
		fail(&error, "%d changes are waiting already; try again later", MOST_QUEUED);
		finish(change, error);
		return;
	}
	g_queue_push_tail(&queue->waiting, change);
	if (!queue->active)
		wake_after(queue, 0);
}

bool queue_is_idle(const struct queue *queue)
{
	return !queue->active && !queue->waiting.length;
}
