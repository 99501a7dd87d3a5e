#include "backends/precheck.h"

#include "backends/probes.h"
#include "config/differences.h"
#include "health/plan.h"

enum novelty { SAME_WAY, OTHER_FORWARD, NEW_LISTENER };

struct novel_listener {
	const struct listener_state *listener;
	enum novelty novelty;
};

/* How a base ring is to be reached, and what is new about that. */
struct approach {
	GPtrArray *listeners;
	GArray *novel;
	bool has_new_listener, has_new_check;
};

/* What a backend's check has come to, and what follows from that. */
struct judgement {
	const struct probe_plan *plan; /* these two are nullptr for no check */
	struct check *check;
	enum verdict verdict;
	bool down;
	uint8_t warming_step;
};

struct candidate {
	struct backend_state *backend;
	const struct approach *approach;
	bool was_up;   /* and in use */
	bool rejudged; /* its fresh verdict is to take the place of its own */
	struct judgement fresh;
};

struct precheck {
	const struct backends *backends;
	struct precheck_options options;
	GHashTable *approaches; /* by base ring */
	GPtrArray *candidates;
	GHashTable *rejudged; /* those candidates, by backend */
	int64_t needed;	      /* milliseconds, by the slowest check */
	bool switched;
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

/* A ring that a migration is leaving gets the check that its pool has now. */
static const struct pool *checked_as(const struct config *config, const struct base_ring *base_ring)
{
	const struct pool *pool = config_pool(config, base_ring->pool->name, nullptr);

	return pool ? pool : base_ring->pool;
}

static void note_listener(struct precheck *precheck, struct base_ring *base_ring,
			  struct listener_state *listener, enum novelty novelty)
{
	const struct backends *backends = precheck->backends;
	struct approach *approach = g_hash_table_lookup(precheck->approaches, base_ring);
	struct novel_listener entry = { listener, novelty };

	if (!approach) {
		approach = NEW(struct approach, g_ptr_array_new(),
			       g_array_new(false, false, sizeof(entry)),
			       .has_new_check = !pools_check_alike(
				       checked_as(backends->live->config, base_ring),
				       checked_as(backends->staged->config, base_ring)));
		g_hash_table_insert(precheck->approaches, base_ring, approach);
	}
	g_ptr_array_add(approach->listeners, listener);
	if (novelty != SAME_WAY && !precheck->options.force)
		g_array_append_val(approach->novel, entry);
	approach->has_new_listener |= novelty == NEW_LISTENER;
}

static struct candidate *enter(struct precheck *precheck, struct backend_state *backend,
			       const struct approach *approach, const struct probe_plan *plan)
{
	struct candidate *candidate =
		NEW(struct candidate, backend, approach, backend->configured && !backend->down);

	g_ptr_array_add(precheck->candidates, candidate);
	if (!plan)
		return candidate;

	precheck->needed = MAX(precheck->needed, plan->health.timeout * (int64_t)plan->path_count);
	candidate->fresh =
		(struct judgement){ probe_plan_ref(plan),
				    check_start(precheck->backends->prober, plan, &backend->at,
						VERDICT_PENDING, backend) };
	return candidate;
}

static bool needs_fresh_verdict(const struct precheck *precheck, const struct approach *approach,
				const struct backend_state *backend)
{
	return !backend->provisional && backend->hop && backend->hop->state != HOP_RESOLVING &&
	       (approach->has_new_check || !backend->configured ||
		backend == precheck->options.named) &&
	       !g_hash_table_contains(precheck->rejudged, backend);
}

static void rejudge(struct precheck *precheck, const struct base_ring *base_ring,
		    const struct approach *approach)
{
	const struct backends *backends = precheck->backends;
	const struct probe_plan *plan = nullptr;

	EACH_RING_BACKEND(backend, backends, base_ring) {
		if (!needs_fresh_verdict(precheck, approach, backend))
			continue;
		if (!plan)
			plan = probes_plan_for(backends, backends->staged, approach->listeners,
					       base_ring);

		struct candidate *candidate = enter(precheck, backend, approach, plan);

		candidate->rejudged = true;
		g_hash_table_insert(precheck->rejudged, backend, candidate);
	}
	probe_plan_unref(plan);
}

/* A new listener can change which of the others are probed, so it is tried along with them all. */
static void try_new_ways(struct precheck *precheck, const struct base_ring *base_ring,
			 const struct approach *approach)
{
	const struct backends *backends = precheck->backends;
	g_autoptr(GPtrArray) novel = g_ptr_array_new();

	EACH_ELEMENT(const struct novel_listener, entry, approach->novel)
		g_ptr_array_add(novel, (void *)entry->listener);

	const struct probe_plan *plan = probes_plan_for(
		backends, backends->staged,
		approach->has_new_listener ? approach->listeners : novel, base_ring);

	EACH_RING_BACKEND(backend, backends, base_ring)
		if (plan && backend->configured && !backend->down &&
		    !probe_plan_equal(backend->plan, plan))
			enter(precheck, backend, approach, plan);
	probe_plan_unref(plan);
}

static void candidate_free(void *data)
{
	struct candidate *candidate = data;

	check_stop(candidate->fresh.check);
	probe_plan_unref(candidate->fresh.plan);
	g_free(candidate);
}

struct precheck *precheck_start(const struct backends *backends,
				const struct precheck_options *options)
{
	struct precheck *precheck = NEW(
		struct precheck, backends, *options,
		g_hash_table_new_full(nullptr, nullptr, nullptr, approach_free),
		g_ptr_array_new_with_free_func(candidate_free), g_hash_table_new(nullptr, nullptr));

	EACH_FRONTEND(listener, backends->staged)
	{
		enum novelty novelty = novelty_of(backends, listener);

		note_listener(precheck, listener->base_ring, listener, novelty);
		if (listener->from)
			note_listener(precheck, listener->from, listener,
				      novelty == OTHER_FORWARD ? novelty : SAME_WAY);
	}
	EACH_BASE_RING(base_ring, backends->staged) {
		const struct approach *approach =
			g_hash_table_lookup(precheck->approaches, base_ring);

		if (approach)
			rejudge(precheck, base_ring, approach);
		if (approach && approach->novel->len)
			try_new_ways(precheck, base_ring, approach);
	}
	return precheck;
}

static enum verdict verdict_of(const struct candidate *candidate)
{
	return candidate->fresh.check ? check_report(candidate->fresh.check)->verdict : VERDICT_UP;
}

static const char *error_of(const struct candidate *candidate)
{
	return check_report(candidate->fresh.check)->error;
}

bool precheck_is_over(const struct precheck *precheck, int64_t waited)
{
	if (!precheck ||
	    !prober_is_worth_waiting(precheck->backends->prober, waited, precheck->needed))
		return true;
	EACH_POINTER(const struct candidate, candidate, precheck->candidates)
		if (verdict_of(candidate) == VERDICT_PENDING)
			return false;
	return true;
}

/* The new listener whose probe failed, or the first new one if an old listener's did. */
static const struct novel_listener *to_blame(const struct candidate *failed)
{
	const GArray *novel = failed->approach->novel;
	const struct probe_path *path = &check_report(failed->fresh.check)->failed_path;

	EACH_ELEMENT(const struct novel_listener, entry, novel) {
		const struct listener_state *listener = entry->listener;

		if (listener->first_port == path->to.port &&
		    (path->direct ? forward_modes[listener->forward].translates
				  : address_equal(&listener->at.address, &path->to.address)))
			return entry;
	}
	return &g_array_index(novel, struct novel_listener, 0);
}

static bool refuse_new_way(const struct candidate *failed, GError **error)
{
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
		service->name, show_endpoint(&failed->backend->at).text, harm, error_of(failed));
}

/* A stricter check may be meant to find a bad backend, but one that most fail is more likely wrong.
 */
static bool judge_new_check(const struct precheck *precheck, const struct base_ring *base_ring,
			    GError **error)
{
	g_autoptr(GHashTable) drained =
		backends_drained(precheck->backends, precheck->options.intent);
	const struct candidate *example = nullptr;
	uint32_t serving = 0, failed = 0;

	EACH_RING_BACKEND(backend, precheck->backends, base_ring) {
		const struct candidate *candidate =
			g_hash_table_lookup(precheck->rejudged, backend);

		if (!candidate || !candidate->was_up || g_hash_table_contains(drained, backend))
			continue;
		serving++;
		if (verdict_of(candidate) == VERDICT_DOWN && !failed++)
			example = candidate;
	}
	return !example || 2 * failed <= serving ||
	       fail_as(error, FAILURE_NEEDS_FORCE,
		       "pool \"%s\": the new check fails on %u of its %u healthy backends (%s: "
		       "%s); "
		       "fix the check, or do it anyway with --force",
		       base_ring->pool->name, failed, serving,
		       show_endpoint(&example->backend->at).text, error_of(example));
}

static bool judge_enabled(const struct precheck *precheck, GError **error)
{
	const struct backend_state *backend = precheck->options.named;
	const struct candidate *candidate = g_hash_table_lookup(precheck->rejudged, backend);
	g_autofree char *trouble = nullptr;

	if (candidate && candidate->fresh.check && verdict_of(candidate) != VERDICT_UP)
		trouble = g_strdup(*error_of(candidate) ? error_of(candidate) : "no answer yet");
	else if (candidate && !candidate->fresh.check && backend->down)
		trouble = backend_trouble(backend);
	return !trouble || fail_as(error, FAILURE_NEEDS_FORCE,
				   "pool \"%s\": backend %s is not healthy (%s), so it stays "
				   "drained; fix that, "
				   "or enable it anyway with --force",
				   backend->pool_name, show_endpoint(&backend->at).text, trouble);
}

bool precheck_passed(const struct precheck *precheck, GError **error)
{
	if (!precheck || precheck->options.force)
		return true;
	EACH_BASE_RING(base_ring, precheck->backends->staged) {
		const struct approach *approach =
			g_hash_table_lookup(precheck->approaches, base_ring);

		if (approach && approach->has_new_check &&
		    !judge_new_check(precheck, base_ring, error))
			return false;
	}
	EACH_POINTER(const struct candidate, candidate, precheck->candidates)
		if (!candidate->rejudged && verdict_of(candidate) == VERDICT_DOWN)
			return refuse_new_way(candidate, error);
	return !precheck->options.enables || judge_enabled(precheck, error);
}

static void exchange(struct backend_state *backend, struct judgement *other)
{
	struct judgement own = { backend->plan, backend->check, backend->verdict, backend->down,
				 backend->warming_step };

	backend->plan = other->plan;
	backend->check = other->check;
	backend->verdict = other->verdict;
	backend->down = other->down;
	backend->warming_step = other->warming_step;
	*other = own;
}

void precheck_switch(struct precheck *precheck)
{
	if (!precheck)
		return;
	EACH_POINTER(struct candidate, candidate, precheck->candidates) {
		/* `down` follows from the verdict when backends are next judged. */
		if (!precheck->switched) {
			candidate->fresh.verdict = verdict_of(candidate);
			candidate->fresh.down = candidate->backend->down;
			candidate->fresh.warming_step = candidate->backend->warming_step;
			candidate->rejudged &= candidate->fresh.verdict != VERDICT_PENDING;
		}
		if (candidate->rejudged)
			exchange(candidate->backend, &candidate->fresh);
	}
	precheck->switched = !precheck->switched;
}

bool precheck_rejudges(const struct precheck *precheck, const struct backend_state *backend)
{
	return precheck && g_hash_table_contains(precheck->rejudged, backend);
}

void precheck_free(struct precheck *precheck)
{
	if (!precheck)
		return;
	g_ptr_array_unref(precheck->candidates);
	g_hash_table_unref(precheck->rejudged);
	g_hash_table_unref(precheck->approaches);
	g_free(precheck);
}
