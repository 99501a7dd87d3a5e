#include "controller/change/queue.h"

#include "backends/clusters.h"
#include "backends/nexthop.h"
#include "backends/precheck.h"
#include "backends/routing.h"
#include "base/json.h"
#include "base/log.h"
#include "compile/compile.h"
#include "controller/change/describe.h"
#include "controller/change/preflight.h"
#include "controller/metrics.h"
#include "controller/publish.h"
#include "dataplane/interfaces.h"

enum { MOST_QUEUED = 1024, MOST_WARNINGS = 10, POLL_MILLISECONDS = 20 };

/* How long a change waits beyond the longest probe timeout. A neighbour that will answer at all
 * does so well within HOP_WAIT. */
enum {
	HOP_WAIT_MILLISECONDS = 1200,
	CLUSTER_WAIT_MILLISECONDS = 3000,
	PROBE_SLACK_MILLISECONDS = 10000
};

struct changes {
	struct controller *controller;
	GQueue queue;
	struct event *turn;
	struct change *active;
	struct snapshot *draft; /* of the active change */
	struct precheck *precheck;
	bool stale;
	int64_t staged_at;
};

void change_clear(struct change *change)
{
	json_decref(change->request);
	json_decref(change->result);
	if (change->config)
		config_unref(change->config);
	intent_free(change->next);
	g_free(change->summary);
}

static void finish(struct change *change, const GError *error)
{
	if (change->done)
		change->done(error ? NULL : change->result, error, change->user);
	else if (error)
		log_error("%s failed: %s", json_get_text(change->request, "cause"), error->message);
	change_clear(change);
	g_free(change);
}

static void wake_after(struct changes *changes, int milliseconds)
{
	evtimer_add(changes->turn, (&(struct timeval){ 0, milliseconds * 1000L }));
}

static void drop_draft(struct changes *changes)
{
	g_clear_pointer(&changes->precheck, precheck_free);
	g_clear_pointer(&changes->draft, snapshot_free);
}

static bool stage(struct changes *changes, GError **error)
{
	struct controller *controller = changes->controller;
	const struct intent *next = changes->active->next;
	struct snapshot *draft =
		compile(controller, next, COMPILE_BASE_RINGS, changes->draft, error);

	if (!draft)
		return false;
	drop_draft(changes);
	changes->draft = draft;
	changes->stale = false;
	activate_backends(controller, draft, false);
	routing_stage(controller, draft);
	if (!changes->active->force && controller->swaps)
		changes->precheck = precheck_start(controller, draft);
	return true;
}

/* A backend that failed an earlier attempt may have been mended since. */
static void retry_failed_newcomers(const struct controller *controller,
				   const struct snapshot *draft)
{
	EACH_BASE_RING(base_ring, draft) {
		for (uint32_t i = 0; i < base_ring->count; i++) {
			struct backend_state *backend =
				controller->backends.by_id[base_ring->ids[i]];

			if (!backend->configured && backend_verdict(backend) == VERDICT_DOWN)
				backend_check_afresh(backend);
		}
	}
}

static bool begin(struct changes *changes, GError **error)
{
	struct controller *controller = changes->controller;
	struct change *change = changes->active;

	change->next = intent_copy(controller->intent);
	change->result = json_object();
	change->force = json_get_flag(change->request, "force");
	changes->staged_at = g_get_monotonic_time();
	if (!change->propose(controller, change, error))
		return false;
	json_object_set_new(change->result, "changed", json_boolean(change->summary));
	if (!change->summary)
		return true;
	if (!preflight(controller, change->next->config, error) ||
	    !clusters_follow(controller, change->next->config, error) || !stage(changes, error))
		return false;
	if (controller->swaps)
		retry_failed_newcomers(controller, changes->draft);
	return true;
}

static bool awaits(const struct backend_state *backend, int64_t waited)
{
	if (backend->other_hop && backend->other_hop->state == HOP_RESOLVING)
		return waited < HOP_WAIT_MILLISECONDS;
	if ((backend->configured && backend->controller->swaps) || !backend_is_pending(backend))
		return false;
	if (backend->hop->state == HOP_RESOLVING)
		return waited < HOP_WAIT_MILLISECONDS;
	return waited < backend->plan->health.timeout * (int64_t)backend->plan->path_count +
				PROBE_SLACK_MILLISECONDS;
}

static bool is_ready(const struct changes *changes)
{
	const struct controller *controller = changes->controller;
	int64_t waited = (g_get_monotonic_time() - changes->staged_at) / 1000;

	EACH_BASE_RING(base_ring, changes->draft) {
		const struct cluster *cluster = clusters_find(controller, base_ring->pool);

		if (cluster && !cluster_topology(cluster) && !follower_error(cluster->follower) &&
		    waited < CLUSTER_WAIT_MILLISECONDS)
			return false;
		for (uint32_t i = 0; i < base_ring->count; i++)
			if (awaits(controller->backends.by_id[base_ring->ids[i]], waited))
				return false;
	}

	/* After a restart, flows may also need the next hops of backends that have left the config.
	 */
	if (!controller->swaps)
		EACH_BACKEND(backend, &controller->backends)
			if (awaits(backend, waited))
				return false;
	return precheck_is_over(changes->precheck);
}

static char *trouble_of(const struct controller *controller, const struct listener_state *listener)
{
	const struct cluster *cluster = clusters_find(controller, listener->base_ring->pool);
	size_t count;
	const uint32_t *owners = packed_ring_owners(listener->transition->packed, &count);

	if (cluster && follower_error(cluster->follower))
		return g_strdup(follower_error(cluster->follower));
	for (size_t i = 0; i < count; i++) {
		const struct backend_state *backend = controller->backends.by_id[owners[i]];
		g_autofree char *trouble = backend ? backend_trouble(backend) : NULL;

		if (backend && !backend->down)
			return g_strdup_printf("%s is drained", show_endpoint(&backend->at).text);
		if (trouble)
			return g_strdup_printf("%s: %s", show_endpoint(&backend->at).text, trouble);
	}
	return g_strdup("none has answered yet");
}

/* Only a check's word counts here: an unchecked pool is the operator's to vouch for. */
static bool is_vetted(const struct controller *controller, const struct base_ring *base_ring)
{
	return !base_ring->members ||
	       (base_ring->count && controller->backends.by_id[base_ring->ids[0]]->plan);
}

/* A ring that is all down, and yet has an owner that is up, has nothing but drained ones. */
static bool takes_last_backend(const struct controller *controller,
			       const struct listener_state *listener)
{
	const struct backends *backends = &controller->backends;
	const struct listener_state *past =
		listener->all_down ? snapshot_overlap(controller->snapshot, &listener->at, NULL)
				   : NULL;

	return past && past->base_ring && !past->all_down &&
	       packed_ring_has_owner_up(past->transition->packed, backends) &&
	       (is_vetted(controller, listener->base_ring) ||
		packed_ring_has_owner_up(listener->transition->packed, backends));
}

static bool keeps_services_up(const struct controller *controller, const struct snapshot *snapshot,
			      GError **error)
{
	EACH_LISTENER(listener, snapshot) {
		if (!takes_last_backend(controller, listener))
			continue;

		g_autofree char *trouble = trouble_of(controller, listener);

		return fail(error,
			    "service \"%s\" would be left with no healthy backend (%s); fix that, "
			    "or do it anyway with --force",
			    listener->service->name, trouble);
	}
	return true;
}

static void warn_of_newcomers(const struct controller *controller, const struct snapshot *snapshot,
			      json_t *result)
{
	g_autoptr(GHashTable) told = g_hash_table_new(NULL, NULL);

	EACH_BASE_RING(base_ring, snapshot) {
		const struct cluster *cluster = clusters_find(controller, base_ring->pool);

		if (cluster && follower_error(cluster->follower) &&
		    g_hash_table_add(told, (void *)cluster))
			json_add_line(result, "warnings", "pool \"%s\": %s", base_ring->pool->name,
				      follower_error(cluster->follower));
		for (uint32_t i = 0;
		     i < base_ring->count && g_hash_table_size(told) < MOST_WARNINGS; i++) {
			struct backend_state *backend =
				controller->backends.by_id[base_ring->ids[i]];

			if (backend->configured || !backend->down ||
			    !g_hash_table_add(told, backend))
				continue;

			g_autofree char *trouble = backend_trouble(backend);

			json_add_line(result, "warnings",
				      "pool \"%s\": backend %s takes no traffic until it is up: %s",
				      base_ring->pool->name, show_endpoint(&backend->at).text,
				      trouble ? trouble : "it has not been probed yet");
		}
	}
}

static bool commit(struct changes *changes, GError **error)
{
	struct controller *controller = changes->controller;
	struct change *change = changes->active;
	const char *cause = json_get_text(change->request, "cause");
	bool new_config = change->next->config != controller->intent->config;

	if (!precheck_passed(changes->precheck, error) ||
	    !metrics_open(controller, change->next->config, error) ||
	    !interfaces_attach(controller, change->next->config, error) ||
	    (new_config && (!nexthops_check(controller, changes->draft, error) ||
			    !routing_check_sources(controller, changes->draft, error))))
		return false;

	g_autoptr(Snapshot) snapshot = prepare(controller, change->next, changes->draft, error);

	if (snapshot && !change->force && !keeps_services_up(controller, snapshot, error))
		g_clear_pointer(&snapshot, snapshot_free);
	if (snapshot) {
		describe_moves(controller, snapshot, change->result);
		warn_of_newcomers(controller, snapshot, change->result);
		if (!change->routine)
			intent_record(change->next, cause, change->summary);
	}
	if (!publish(controller, g_steal_pointer(&snapshot), &change->next, error))
		return false;
	if (!change->routine)
		log_info("%s: %s", cause, change->summary);
	json_object_set_new(change->result, "summary", json_text(change->summary));
	return true;
}

static void end(struct changes *changes, const GError *error)
{
	struct controller *controller = changes->controller;
	struct change *change = g_steal_pointer(&changes->active);

	if (changes->draft) {
		interfaces_prune(controller, controller->swaps ? controller->intent->config : NULL);
		metrics_prune(controller, controller->intent->config);
		routing_unstage(controller);
		network_vips_changed(controller->network);
	}
	if (controller->swaps)
		clusters_prune(controller, controller->intent->config);
	if (!error && change->next)
		controller->intent->file_digest =
			change->next->file_digest; /* saved with the next change */
	if (!error)
		json_object_set_new(change->result, "fingerprint",
				    json_hex(intent_fingerprint(controller->intent)));
	finish(change, error);
	drop_draft(changes);
	follow_up(controller);
	if (changes->queue.length)
		wake_after(changes, 0);
}

static void take_turn(evutil_socket_t fd, short what, void *argument)
{
	struct changes *changes = argument;
	g_autoptr(GError) error = NULL;
	bool going = true;

	if (!changes->active) {
		changes->active = g_queue_pop_head(&changes->queue);
		if (!changes->active)
			return;
		going = begin(changes, &error) && changes->draft;
	} else if (changes->stale) {
		going = stage(changes, &error);
	}
	if (going && !is_ready(changes)) {
		wake_after(changes, POLL_MILLISECONDS);
		return;
	}
	if (going) {
		routing_switch(changes->controller);
		if (!commit(changes, &error))
			routing_switch(changes->controller);
	}
	end(changes, error);
}

struct changes *changes_new(struct controller *controller)
{
	struct changes *changes = g_new0(struct changes, 1);

	changes->controller = controller;
	changes->turn = evtimer_new(controller->base, take_turn, changes);
	return changes;
}

void changes_free(struct changes *changes)
{
	g_autoptr(GError) error = NULL;

	if (!changes)
		return;
	fail(&error, "the controller is stopping, and the change was not made");
	if (changes->active)
		finish(changes->active, error);
	while (changes->queue.length)
		finish(g_queue_pop_head(&changes->queue), error);
	drop_draft(changes);
	event_free(changes->turn);
	g_free(changes);
}

void changes_submit(struct controller *controller, const struct change *template)
{
	struct changes *changes = controller->changes;
	struct change *change = g_memdup2(template, sizeof(*template));
	g_autoptr(GError) error = NULL;

	if (changes->queue.length == MOST_QUEUED) {
		fail(&error, "%d changes are waiting already; try again later", MOST_QUEUED);
		finish(change, error);
		return;
	}
	g_queue_push_tail(&changes->queue, change);
	if (!changes->active)
		wake_after(changes, 0);
}

const struct snapshot *changes_snapshot(const struct controller *controller)
{
	return controller->changes->draft ? controller->changes->draft : controller->snapshot;
}

bool changes_are_idle(const struct controller *controller)
{
	return !controller->changes->active && !controller->changes->queue.length;
}

void changes_poke(struct controller *controller)
{
	if (controller->changes->draft)
		wake_after(controller->changes, 0);
}

void changes_restage(struct controller *controller)
{
	controller->changes->stale = controller->changes->draft;
}
