#include "controller/change/migration_timer.h"

#include "base/log.h"
#include "controller/change/guard.h"

enum { STEPS = 100, MOST_GUARDS = 16, REST_SECONDS = 2 };

struct migration_timer {
	struct queue *queue;
	const struct backends *backends;
	const char *state_dir;
	GHashTable *guards;    /* by pool */
	int64_t resting_until; /* after a step or a rollback has failed */
};

struct migration_timer *migration_timer_new(struct queue *queue, const struct backends *backends,
					    const char *state_dir)
{
	return NEW(struct migration_timer, queue, backends, state_dir,
		   g_hash_table_new_full(g_str_hash, g_str_equal, g_free, guard_free));
}

void migration_timer_free(struct migration_timer *timer)
{
	g_hash_table_unref(timer->guards);
	g_free(timer);
}

/* Returns whether the next step may be taken. */
static bool guard_passes(struct migration_timer *timer, const struct migration *migration,
			 char **failure)
{
	struct guard *guard = g_hash_table_lookup(timer->guards, migration->pool);
	g_autoptr(GError) error = nullptr;

	if (!migration->pace.guard)
		return true;
	if (!guard && g_hash_table_size(timer->guards) < MOST_GUARDS) {
		guard = guard_start(migration, timer->state_dir, &error);
		if (guard)
			g_hash_table_insert(timer->guards, g_strdup(migration->pool), guard);
		else
			*failure =
				g_strdup_printf("the guard could not be run: %s", error->message);
		return false;
	}
	if (!guard || !guard_ended(guard, failure))
		return false;
	g_hash_table_remove(timer->guards, migration->pool);
	return !*failure;
}

/* Adds to gains[N] what backend N owns of the base ring, times the sign. */
static void tally(const struct base_ring *base_ring, int64_t *gains, int sign)
{
	for (uint32_t i = 0; base_ring->members->weight && i < base_ring->count; i++)
		gains[base_ring->ids[i]] +=
			sign * (int64_t)(RING_SIZE * base_ring->members->ring[i].weight /
					 base_ring->members->weight);
}

/* A backend gains traffic if its weight's share grows. If none does, the ring is being reshuffled,
 * and all of them gain some. */
static char *judge_target(const struct backends *backends, const struct migration *migration,
			  const struct listener_state *listener, int64_t *gains)
{
	const struct base_ring *target = listener->base_ring;
	const struct backend_state *example = nullptr;
	uint32_t gaining = 0, down = 0;
	bool reshuffled = true;

	for (uint32_t i = 0; i < target->count; i++)
		gains[target->ids[i]] = 0;
	tally(target, gains, 1);
	tally(listener->from, gains, -1);
	for (uint32_t i = 0; i < target->count; i++)
		reshuffled &= gains[target->ids[i]] <= 0;
	for (uint32_t i = 0; i < target->count; i++) {
		const struct backend_state *backend = backends->by_id[target->ids[i]];

		if (!target->members->ring[i].weight || (!reshuffled && gains[backend->id] <= 0))
			continue;
		gaining++;
		if (backend->down && !backend_is_pending(backend)) {
			down++;
			example = backend;
		}
	}
	if (!example ||
	    down <= migration->pace.max_unhealthy * (migration->pace.max_is_share ? gaining : 1))
		return nullptr;

	g_autofree char *trouble = backend_trouble(example);

	return g_strdup_printf("%u of the %u backends gaining traffic %s down (%s: %s)", down,
			       gaining, down == 1 ? "is" : "are", show_endpoint(&example->at).text,
			       trouble ? trouble : "unhealthy");
}

/* By pool: why its timed migration should roll back. */
static GHashTable *judge_targets(const struct backends *backends, GHashTable *timed)
{
	GHashTable *failures = g_hash_table_new_full(g_str_hash, g_str_equal, nullptr, g_free);
	g_autofree int64_t *gains = g_new0(int64_t, backends->limit);
	g_autoptr(GHashTable) judged = g_hash_table_new(nullptr, nullptr);

	EACH_FRONTEND(listener, backends->live)
	{
		const struct migration *migration =
			listener->from ? g_hash_table_lookup(timed, listener->service->pool)
				       : nullptr;

		if (!migration ||
		    !g_hash_table_add(judged, GSIZE_TO_POINTER(listener->base_ring->key -
							       listener->from->key)))
			continue;

		char *failure = judge_target(backends, migration, listener, gains);

		if (failure)
			g_hash_table_insert(failures, migration->pool, failure);
	}
	return failures;
}

static void changed(const struct outcome *outcome, const GError *error, void *argument)
{
	struct migration_timer *timer = argument;

	if (error) {
		log_error("a timed migration is held up: %s", error->message);
		timer->resting_until =
			g_get_monotonic_time() + REST_SECONDS * (int64_t)G_USEC_PER_SEC;
	}
}

static void roll_back(struct migration_timer *timer, const struct migration *migration,
		      const char *reason)
{
	g_autofree char *cause = g_strdup_printf("automatic rollback at %g%%, because %s",
						 migration->fraction * 100, reason);
	struct control_request *request = control_request_new(REQUEST_ROLLBACK, cause);

	request->pool = g_strdup(migration->pool);
	request->reason = g_strdup(reason);
	request->force = true; /* nobody is there to ask */
	queue_submit(timer->queue, request, changed, timer);
}

/* A guard's answer counts only for the step at which it was started. */
static gboolean is_stray(void *pool, void *guard, void *timed)
{
	const struct migration *migration = g_hash_table_lookup(timed, pool);

	return !migration || migration->paused ||
	       ((struct guard *)guard)->started < migration->stepped_at;
}

static void take_steps(struct migration_timer *timer, GHashTable *timed)
{
	g_autoptr(GHashTable) failures = judge_targets(timer->backends, timed);
	g_autoptr(GStrvBuilder) pools = g_strv_builder_new();
	g_autoptr(ControlRequest) step = control_request_new(REQUEST_STEP, "timer");
	int64_t now = g_get_monotonic_time();
	const struct migration *migration;
	GHashTableIter iterator;

	g_hash_table_iter_init(&iterator, timed);
	while (g_hash_table_iter_next(&iterator, nullptr, (void **)&migration)) {
		g_autofree char *failure = g_strdup(g_hash_table_lookup(failures, migration->pool));
		bool due = !migration->paused &&
			   now - migration->stepped_at >= migration->pace.over * 1000 / STEPS;

		if (!failure && due && guard_passes(timer, migration, &failure))
			g_strv_builder_add(pools, migration->pool);
		if (failure)
			roll_back(timer, migration, failure);
	}
	step->pools = g_strv_builder_end(pools);
	if (step->pools[0])
		queue_submit(timer->queue, g_steal_pointer(&step), changed, timer);
}

void migration_timer_tick(struct migration_timer *timer, const struct intent *intent)
{
	g_autoptr(GHashTable) timed = g_hash_table_new(g_str_hash, g_str_equal);

	EACH_MIGRATION(migration, intent)
		if (migration->pace.over)
			g_hash_table_insert(timed, migration->pool, migration);
	g_hash_table_foreach_remove(timer->guards, is_stray, timed);
	if (g_hash_table_size(timed) && queue_is_idle(timer->queue) &&
	    g_get_monotonic_time() >= timer->resting_until)
		take_steps(timer, timed);
}
