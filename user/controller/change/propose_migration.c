#include "controller/change/propose_migration.h"

#include <math.h>

#include "controller/change/propose_config.h"
#include "state/saved.h"

static bool has_migration(const struct intent *intent, const char *pool, GError **error)
{
	if (!pool)
		return intent->migrations->len ||
		       fail(error, "nothing is migrating; start with `ringlb apply CONFIG "
				   "--percent N` or `--over DURATION`");
	return config_pool(intent->config, pool, error) &&
	       (intent_migration(intent, pool) ||
		fail(error, "pool \"%s\" is not migrating; see `ringlb status`", pool));
}

bool propose_migrate(struct proposal *proposal, GError **error)
{
	const char *pool = proposal->request->pool;
	enum timer_action timer = proposal->request->timer;
	double fraction = proposal->request->fraction;
	struct intent *next = proposal->next;
	guint count = 0;
	double before = 0;

	if (!has_migration(next, pool, error))
		return false;
	for (guint i = next->migrations->len; i-- > 0;) {
		struct migration *migration = intent_migration_at(next, i);

		if ((pool && strcmp(pool, migration->pool) != 0) ||
		    (timer && !migration->pace.over))
			continue;
		count++;
		before = migration->fraction;
		outcome_add(&proposal->outcome, LIST_MIGRATING, "%s", migration->pool);
		if (!timer && migration->pace.over && !migration->paused && fraction < 1)
			outcome_add(&proposal->outcome, LIST_NOTES,
				    "The timer of pool \"%s\" is paused; `ringlb migrate resume` "
				    "starts it again.",
				    migration->pool);
		migration->paused = migration->pace.over && timer != TIMER_RESUME;
		intent_set_fraction(next, migration, timer ? migration->fraction : fraction);
	}
	if (!count)
		return fail(error, "only a migration that was started with --over can pause and "
				   "resume; turn this one with `ringlb migrate PERCENT`");

	g_autofree char *which = pool ? g_strdup_printf("pool \"%s\": ", pool) : g_strdup("");
	struct shown from = count == 1 ? show(" from %g%%", before * 100) : (struct shown){};

	proposal->outcome.summary =
		timer ? g_strdup_printf("%s%s the migration", which,
					timer == TIMER_PAUSE ? "pause" : "resume")
		      : g_strdup_printf("%smigrate%s to %g%%", which, from.text, fraction * 100);
	return true;
}

/* Moves the request's pools on by the time since their last step. A step is at most 10%, so a slow
 * guard or a stall delays the migration and causes no jump. */
bool propose_step(struct proposal *proposal, GError **error)
{
	const double longest_step = 0.1;
	int64_t now = g_get_monotonic_time();

	proposal->routine = proposal->force = true; /* --max-unhealthy has judged the target */
	for (char **pool = proposal->request->pools; *pool; pool++) {
		struct migration *migration = intent_migration(proposal->next, *pool);

		if (!migration || migration->paused || !migration->pace.over)
			continue;

		double step =
			(double)(now - migration->stepped_at) / 1000 / (double)migration->pace.over;
		double fraction =
			MIN(ceil((migration->fraction + MIN(step, longest_step)) * 1e6) / 1e6, 1);

		if (fraction >= 1 || !proposal->outcome.summary) {
			g_free(proposal->outcome.summary);
			proposal->outcome.summary = g_strdup_printf(
				"pool \"%s\": the migration is complete", migration->pool);
			proposal->routine &= fraction < 1;
		}
		intent_set_fraction(proposal->next, migration, fraction);
	}
	return true;
}

static bool uses_pool_differently(const struct config *earlier, const struct config *config,
				  const char *name)
{
	const struct pool *before = config_pool(earlier, name, nullptr);

	if (before && before->digest != config_pool(config, name, nullptr)->digest)
		return true;
	EACH_SERVICE(service, config) {
		const struct service *old =
			g_hash_table_lookup(earlier->services_by_name, service->name);

		if (old && !strcmp(service->pool, name) && !services_select_alike(old, service))
			return true;
	}
	return false;
}

/* The config that had the pool as it was before its last change. */
static struct config *config_before_pool(const struct proposal *proposal, const char *pool,
					 struct revision *revision, GError **error)
{
	const struct intent *intent = proposal->current;
	const struct migration *migration = intent_migration(intent, pool);

	if (migration) {
		*revision = migration->revision;
		return config_ref(migration->from);
	}
	for (guint back = 1; back < intent->revisions->len; back++) {
		*revision = *intent_revision(intent, back);
		if (revision->undone)
			continue;

		g_autoptr(Config) earlier = saved_config(proposal->state_dir, *revision, error);

		if (!earlier || uses_pool_differently(earlier, intent->config, pool))
			return g_steal_pointer(&earlier);
	}
	return fail_null(error, "pool \"%s\" has no earlier version to return to", pool);
}

static bool restore_pool(const struct proposal *proposal, struct intent *next, const char *pool,
			 struct config **config, GError **error)
{
	struct revision revision;
	g_autoptr(Config) earlier = config_before_pool(proposal, pool, &revision, error);
	struct config *restored =
		earlier ? config_restore_pool(*config, earlier, pool, error) : nullptr;
	const struct migration *migration = intent_migration(next, pool);

	if (!restored)
		return false;
	config_unref(*config);
	*config = restored;
	intent_disown_after(next, revision);
	if (migration)
		intent_end_migration(next, migration);
	return true;
}

static bool all_migrate_from(const struct intent *intent, const struct revision *revision)
{
	EACH_MIGRATION(migration, intent)
		if (migration->revision.file != revision->file)
			return false;
	return true;
}

/* With no pool named, that is the last change; but migrations under way come first. */
static struct config *config_to_restore(struct proposal *proposal, GError **error)
{
	const struct intent *intent = proposal->current;
	const char *pool = proposal->request->pool;
	g_autoptr(Config) config = config_ref(intent->config);
	guint back = intent_previous(intent);

	if (pool)
		return config_pool(config, pool, error) &&
				       restore_pool(proposal, proposal->next, pool, &config, error)
			       ? g_steal_pointer(&config)
			       : nullptr;
	if (!back && !intent->migrations->len)
		return fail_null(error, "there is no earlier config to return to");
	if (back && all_migrate_from(intent, intent_revision(intent, back))) {
		intent_disown_after(proposal->next, *intent_revision(intent, back));
		g_array_set_size(proposal->next->migrations, 0);
		return saved_config(proposal->state_dir, *intent_revision(intent, back), error);
	}
	EACH_MIGRATION(migration, intent)
		if (!restore_pool(proposal, proposal->next, migration->pool, &config, error))
			return nullptr;
	return g_steal_pointer(&config);
}

static void note_abandoned(const struct intent *old, struct intent *next, const char *reason)
{
	EACH_MIGRATION(migration, old)
		if (!intent_migration(next, migration->pool))
			intent_note_abandoned(next, migration->pool,
					      reason ? reason : "`ringlb rollback` was run");
}

bool propose_rollback(struct proposal *proposal, GError **error)
{
	const char *pool = proposal->request->pool;
	const char *reason = proposal->request->reason;
	struct intent *next = proposal->next;

	/* The migration that a timer gave up on may have ended while this waited. */
	if (reason && pool && !intent_migration(next, pool))
		return true;

	g_autoptr(Config) config = config_to_restore(proposal, error);
	guint back = intent_previous(next);

	if (!config)
		return false;

	/* Undoing the last change forgets it, so that the next rollback goes further back. */
	if (back && intent_revision(next, back)->digest == config->digest)
		g_array_set_size(next->revisions, next->revisions->len - back - 1);
	if (!propose_config(proposal, config, error))
		return false;
	note_abandoned(proposal->current, next, reason);
	return true;
}
