#include "backends/precheck.h"

#include "backends/probes.h"
#include "health/plan.h"

enum { SLACK_MILLISECONDS = 10000 };

enum novelty { SAME_WAY, OTHER_FORWARD, NEW_LISTENER };

struct novel_listener {
	const struct listener_state *listener;
	enum novelty novelty;
};

/* How a base ring is to be reached, and which of those listeners are new to it. */
struct approach {
	GPtrArray *listeners;
	GArray *novel;
	bool has_new_listener;
};

struct candidate {
	const struct backend_state *backend;
	const struct approach *approach;
	struct check *check;
};

struct precheck {
	GHashTable *approaches;
	GArray *candidates;
	int64_t deadline;
};

static enum novelty novelty_of(const struct backends *backends,
			       const struct listener_state *listener)
{
	const struct listener_state *past =
		snapshot_overlap(backends->live, &listener->at, nullptr);

	if (!past || !past->service)
		return NEW_LISTENER;
	if (past->forward != listener->forward ||
	    past->service->gue_port != listener->service->gue_port)
		return OTHER_FORWARD;
	return services_select_alike(past->service, listener->service) ? SAME_WAY : NEW_LISTENER;
}

static void approach_free(void *data)
{
	struct approach *approach = data;

	g_ptr_array_unref(approach->listeners);
	g_array_unref(approach->novel);
	g_free(approach);
}

static void note_novelty(GHashTable *approaches, struct base_ring *base_ring,
			 const struct listener_state *listener, enum novelty novelty)
{
	if (!base_ring)
		return;

	struct approach *approach = g_hash_table_lookup(approaches, base_ring);
	struct novel_listener entry = { listener, novelty };

	if (!approach) {
		approach = g_new0(struct approach, 1);
		approach->listeners = g_ptr_array_new();
		approach->novel = g_array_new(false, false, sizeof(entry));
		g_hash_table_insert(approaches, base_ring, approach);
	}
	g_array_append_val(approach->novel, entry);
	approach->has_new_listener |= novelty == NEW_LISTENER;
}

/* A new listener can change which of the others are probed, so it is tried along with them all. */
static void note_listener(const struct backends *backends, struct approach *approach,
			  struct listener_state *listener)
{
	if (approach && (approach->has_new_listener || novelty_of(backends, listener) != SAME_WAY))
		g_ptr_array_add(approach->listeners, listener);
}

/* By base ring, for those that the draft reaches in a new way. */
static GHashTable *find_approaches(const struct backends *backends, const struct snapshot *draft)
{
	GHashTable *approaches = g_hash_table_new_full(nullptr, nullptr, nullptr, approach_free);

	EACH_FRONTEND(listener, draft)
	{
		enum novelty novelty = novelty_of(backends, listener);

		if (novelty != SAME_WAY)
			note_novelty(approaches, listener->base_ring, listener, novelty);
		if (novelty == OTHER_FORWARD)
			note_novelty(approaches, listener->from, listener, novelty);
	}
	EACH_FRONTEND(listener, draft)
	{
		note_listener(backends, g_hash_table_lookup(approaches, listener->base_ring),
			      listener);
		note_listener(backends, g_hash_table_lookup(approaches, listener->from), listener);
	}
	return approaches;
}

static void enter(struct precheck *precheck, const struct backends *backends,
		  const struct snapshot *draft, const struct approach *approach,
		  const struct base_ring *base_ring)
{
	const struct probe_plan *plan =
		probes_plan_for(backends, draft, approach->listeners, base_ring);

	if (!plan)
		return;
	EACH_RING_BACKEND(backend, backends, base_ring) {
		if (!backend->configured || backend->down || probe_plan_equal(backend->plan, plan))
			continue;

		struct candidate candidate = { backend, approach,
					       check_start(backends->prober, plan, &backend->at,
							   VERDICT_PENDING, backend) };

		g_array_append_val(precheck->candidates, candidate);
	}

	int64_t patience = plan->health.timeout * (int64_t)plan->path_count + SLACK_MILLISECONDS;

	precheck->deadline = MAX(precheck->deadline, g_get_monotonic_time() + patience * 1000);
	probe_plan_unref(plan);
}

struct precheck *precheck_start(const struct backends *backends)
{
	const struct snapshot *draft = backends->staged;
	struct precheck *precheck = NEW(struct precheck, find_approaches(backends, draft),
					g_array_new(false, false, sizeof(struct candidate)));

	EACH_BASE_RING(base_ring, draft) {
		const struct approach *approach =
			g_hash_table_lookup(precheck->approaches, base_ring);

		if (approach)
			enter(precheck, backends, draft, approach, base_ring);
	}
	return precheck;
}

static const struct candidate *find_verdict(const struct precheck *precheck, enum verdict verdict)
{
	for (guint i = 0; precheck && i < precheck->candidates->len; i++) {
		const struct candidate *candidate =
			&g_array_index(precheck->candidates, struct candidate, i);

		if (check_report(candidate->check)->verdict == verdict)
			return candidate;
	}
	return nullptr;
}

bool precheck_is_over(const struct precheck *precheck)
{
	return !find_verdict(precheck, VERDICT_PENDING) ||
	       g_get_monotonic_time() > precheck->deadline;
}

/* The new listener whose probe failed, or the first new one if an old listener's did. */
static const struct novel_listener *to_blame(const struct candidate *failed)
{
	const GArray *novel = failed->approach->novel;
	const struct probe_path *path = &check_report(failed->check)->failed_path;

	EACH_ELEMENT(const struct novel_listener, entry, novel) {
		const struct listener_state *listener = entry->listener;

		if (listener->first_port == path->to.port &&
		    (path->direct ? forward_modes[listener->forward].translates
				  : address_equal(&listener->at.address, &path->to.address)))
			return entry;
	}
	return &g_array_index(novel, struct novel_listener, 0);
}

bool precheck_passed(const struct precheck *precheck, GError **error)
{
	const struct candidate *failed = find_verdict(precheck, VERDICT_DOWN);

	if (!failed)
		return true;

	const struct novel_listener *blamed = to_blame(failed);
	const struct service *service = blamed->listener->service;
	g_autofree char *harm =
		blamed->novelty == NEW_LISTENER
			? g_strdup_printf(
				  "for this service, so it would be down for all of pool \"%s\"",
				  service->pool)
			: g_strdup_printf("under `forward: %s`, so its connections would break",
					  forward_names[service->forward]);

	return fail_as(
		error, FAILURE_NEEDS_FORCE,
		"service \"%s\": backend %s fails its check %s (%s); fix that, or do it anyway "
		"with --force",
		service->name, show_endpoint(&failed->backend->at).text, harm,
		check_report(failed->check)->error);
}

void precheck_free(struct precheck *precheck)
{
	if (!precheck)
		return;
	for (guint i = 0; i < precheck->candidates->len; i++)
		check_stop(g_array_index(precheck->candidates, struct candidate, i).check);
	g_array_unref(precheck->candidates);
	g_hash_table_unref(precheck->approaches);
	g_free(precheck);
}
