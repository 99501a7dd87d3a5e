#include "controller/change/migration_timer.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/json.h"
#include "base/log.h"
#include "controller/change/proposals.h"

#define GUARD_SECONDS 30

enum { STEPS = 100, MOST_GUARDS = 16, REST_SECONDS = 2 };

/* A guard command that is running, in a process group of its own. */
struct guard {
	GPid pid;
	int output;
	int64_t started;
};

struct migration_timer {
	struct controller *controller;
	GHashTable *guards;    /* by pool */
	int64_t resting_until; /* after a step or a rollback has failed */
};

static void guard_free(void *pointer)
{
	struct guard *guard = pointer;

	if (guard->pid) {
		kill(-guard->pid, SIGKILL);
		waitpid(guard->pid, NULL, 0);
	}
	close(guard->output);
	g_free(guard);
}

struct migration_timer *migration_timer_new(struct controller *controller)
{
	struct migration_timer *migration_timer = g_new(struct migration_timer, 1);

	*migration_timer =
		(struct migration_timer){ controller, g_hash_table_new_full(g_str_hash, g_str_equal,
									    g_free, guard_free) };
	return migration_timer;
}

void migration_timer_free(struct migration_timer *migration_timer)
{
	if (!migration_timer)
		return;
	g_hash_table_unref(migration_timer->guards);
	g_free(migration_timer);
}

static void enter_own_group(void *unused)
{
	setpgid(0, 0);
	signal(SIGPIPE, SIG_DFL);
}

/* The pool's name reaches the command through its environment, so it stays text. */
static struct guard *guard_start(const struct controller *controller,
				 const struct migration *migration, GError **error)
{
	const char *const command[] = { "/bin/sh", "-c", migration->pace.guard, NULL };
	g_autofree char *percent = g_strdup_printf("%g", migration->fraction * 100);
	g_auto(GStrv) environment =
		g_environ_setenv(g_get_environ(), "RINGLB_POOL", migration->pool, true);
	struct guard guard = { .output = memfd_create("guard", MFD_CLOEXEC),
			       .started = g_get_monotonic_time() };

	environment = g_environ_setenv(environment, "RINGLB_PERCENT", percent, true);
	environment =
		g_environ_setenv(environment, "RINGLB_STATE_DIR", controller->state_dir, true);
	if (guard.output < 0) {
		fail(error, "%m");
		return NULL;
	}
	if (!g_spawn_async_with_pipes_and_fds(NULL, command, (const char **)environment,
					      G_SPAWN_DO_NOT_REAP_CHILD, enter_own_group, NULL, -1,
					      guard.output, guard.output, NULL, NULL, 0, &guard.pid,
					      NULL, NULL, NULL, error)) {
		close(guard.output);
		return NULL;
	}
	return g_memdup2(&guard, sizeof(guard));
}

static char *guard_failure(const struct guard *guard, const char *how)
{
	char output[200] = "";

	if (pread(guard->output, output, sizeof(output) - 1, 0) > 0)
		g_strdelimit(g_strstrip(output), "\r\n", ' ');
	return g_strdup_printf("the guard %s%s%s", how, output[0] ? ": " : "", output);
}

/* Returns whether the guard has ended, and sets *failure if it did not pass. */
static bool guard_ended(struct guard *guard, char **failure)
{
	enum { MOST_OUTPUT = 1 << 20 };
	int status;

	if (waitpid(guard->pid, &status, WNOHANG) != guard->pid) {
		if (g_get_monotonic_time() - guard->started >
		    GUARD_SECONDS * (int64_t)G_USEC_PER_SEC)
			*failure = guard_failure(
				guard, "ran for more than " G_STRINGIFY(GUARD_SECONDS) " seconds");
		else if (lseek(guard->output, 0, SEEK_CUR) > MOST_OUTPUT)
			*failure = guard_failure(guard, "printed more than a megabyte");
		return *failure;
	}
	guard->pid = 0;
	if (status) {
		g_autofree char *how =
			WIFEXITED(status)
				? g_strdup_printf("failed with status %d", WEXITSTATUS(status))
				: g_strdup_printf("was killed by signal %d", WTERMSIG(status));

		*failure = guard_failure(guard, how);
	}
	return true;
}

/* Returns whether the next step may be taken. */
static bool guard_passes(struct migration_timer *migration_timer, const struct migration *migration,
			 char **failure)
{
	struct guard *guard = g_hash_table_lookup(migration_timer->guards, migration->pool);
	g_autoptr(GError) error = NULL;

	if (!migration->pace.guard)
		return true;
	if (!guard && g_hash_table_size(migration_timer->guards) < MOST_GUARDS) {
		guard = guard_start(migration_timer->controller, migration, &error);
		if (guard)
			g_hash_table_insert(migration_timer->guards, g_strdup(migration->pool),
					    guard);
		else
			*failure =
				g_strdup_printf("the guard could not be run: %s", error->message);
		return false;
	}
	if (!guard || !guard_ended(guard, failure))
		return false;
	g_hash_table_remove(migration_timer->guards, migration->pool);
	return !*failure;
}

/* Adds to gains[N] what backend N owns of the base ring, times the sign. */
static void tally(const struct base_ring *base_ring, int64_t *gains, int sign)
{
	for (uint32_t i = 0; i < base_ring->count; i++)
		gains[base_ring->ids[i]] +=
			sign * (int64_t)(RING_SIZE * base_ring->members->ring[i].weight /
					 base_ring->members->weight);
}

/* A backend gains traffic if its weight's share grows. If none does, the ring is being reshuffled,
 * and all of them gain some. */
static char *judge_target(const struct controller *controller, const struct migration *migration,
			  const struct listener_state *listener, int64_t *gains)
{
	const struct base_ring *target = listener->base_ring;
	const struct backend_state *example = NULL;
	uint32_t gaining = 0, down = 0;
	bool reshuffled = true;

	for (uint32_t i = 0; i < target->count; i++)
		gains[target->ids[i]] = 0;
	tally(target, gains, 1);
	tally(listener->from, gains, -1);
	for (uint32_t i = 0; i < target->count; i++)
		reshuffled &= gains[target->ids[i]] <= 0;
	for (uint32_t i = 0; i < target->count; i++) {
		const struct backend_state *backend = controller->backends.by_id[target->ids[i]];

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
		return NULL;

	g_autofree char *trouble = backend_trouble(example);

	return g_strdup_printf("%u of the %u backends gaining traffic %s down (%s: %s)", down,
			       gaining, down == 1 ? "is" : "are", show_endpoint(&example->at).text,
			       trouble ? trouble : "unhealthy");
}

/* By pool: why its timed migration should roll back. */
static GHashTable *judge_targets(const struct controller *controller, GHashTable *timed)
{
	GHashTable *failures = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
	g_autofree int64_t *gains = g_new0(int64_t, controller->backends.limit);
	g_autoptr(GHashTable) judged = g_hash_table_new(NULL, NULL);

	EACH_LISTENER(listener, controller->snapshot) {
		const struct migration *migration =
			listener->from ? g_hash_table_lookup(timed, listener->service->pool) : NULL;

		if (!migration ||
		    !g_hash_table_add(judged, GSIZE_TO_POINTER(listener->base_ring->key -
							       listener->from->key)))
			continue;

		char *failure = judge_target(controller, migration, listener, gains);

		if (failure)
			g_hash_table_insert(failures, migration->pool, failure);
	}
	return failures;
}

static void changed(json_t *result, const GError *error, void *argument)
{
	struct migration_timer *migration_timer = argument;

	if (error) {
		log_error("a timed migration is held up: %s", error->message);
		migration_timer->resting_until =
			g_get_monotonic_time() + REST_SECONDS * (int64_t)G_USEC_PER_SEC;
	}
}

static void roll_back(struct migration_timer *migration_timer, const struct migration *migration,
		      const char *reason)
{
	g_autofree char *cause = g_strdup_printf("automatic rollback at %g%%, because %s",
						 migration->fraction * 100, reason);
	json_t *request = json_pack("{ss so so}", "pool", migration->pool, "cause",
				    json_text(cause), "reason", json_text(reason));

	changes_submit(migration_timer->controller,
		       &(struct change){ request, .propose = propose_rollback, .done = changed,
					 .user = migration_timer });
}

/* A guard speaks for the step at which it was started. */
static gboolean is_stray(void *pool, void *guard, void *timed)
{
	const struct migration *migration = g_hash_table_lookup(timed, pool);

	return !migration || migration->paused ||
	       ((struct guard *)guard)->started < migration->stepped_at;
}

static void take_steps(struct migration_timer *migration_timer, GHashTable *timed)
{
	g_autoptr(GHashTable) failures = judge_targets(migration_timer->controller, timed);
	g_autoptr(json_t) step = json_pack("{ss}", "cause", "timer");
	int64_t now = g_get_monotonic_time();
	const struct migration *migration;
	GHashTableIter iterator;

	g_hash_table_iter_init(&iterator, timed);
	while (g_hash_table_iter_next(&iterator, NULL, (void **)&migration)) {
		g_autofree char *failure = g_strdup(g_hash_table_lookup(failures, migration->pool));
		bool due = !migration->paused &&
			   now - migration->stepped_at >= migration->pace.over * 1000 / STEPS;

		if (!failure && due && guard_passes(migration_timer, migration, &failure))
			json_add_line(step, "pools", "%s", migration->pool);
		if (failure)
			roll_back(migration_timer, migration, failure);
	}
	if (json_object_get(step, "pools"))
		changes_submit(migration_timer->controller,
			       &(struct change){ json_incref(step), .propose = propose_step,
						 .done = changed, .user = migration_timer });
}

void migration_timer_tick(struct migration_timer *migration_timer)
{
	const struct intent *intent = migration_timer->controller->intent;
	g_autoptr(GHashTable) timed = g_hash_table_new(g_str_hash, g_str_equal);

	for (guint i = 0; i < intent->migrations->len; i++)
		if (intent_migration_at(intent, i)->pace.over)
			g_hash_table_insert(timed, intent_migration_at(intent, i)->pool,
					    intent_migration_at(intent, i));
	g_hash_table_foreach_remove(migration_timer->guards, is_stray, timed);
	if (g_hash_table_size(timed) && changes_are_idle(migration_timer->controller) &&
	    g_get_monotonic_time() >= migration_timer->resting_until)
		take_steps(migration_timer, timed);
}
