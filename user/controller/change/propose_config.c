#include "controller/change/propose_config.h"

#include "backends/discovery.h"
#include "base/log.h"
#include "config/differences.h"
#include "controller/change/describe.h"

static bool in_migration(const struct migration *migration, GError **error)
{
	g_autofree char *pool = g_shell_quote(migration->pool);

	return fail(error,
		    "pool \"%s\" is in mid-migration, at %g%%; finish that with `ringlb migrate "
		    "100 %s` or undo it with "
		    "`ringlb rollback %s`, then try again",
		    migration->pool, migration->fraction * 100, pool, pool);
}

static bool respects_migrations(const struct intent *intent, const struct config *config,
				GError **error)
{
	const struct config *target = intent->config;

	if (!target || !intent->migrations->len)
		return true;
	EACH_MIGRATION(migration, intent) {
		const struct pool *pool = config_pool(config, migration->pool, nullptr);

		if (!pool || pool->digest != config_pool(target, migration->pool, nullptr)->digest)
			return in_migration(migration, error);
	}
	EACH_SERVICE(service, target) {
		const struct service *next =
			g_hash_table_lookup(config->services_by_name, service->name);

		if (!next || next->digest == service->digest)
			continue;

		const struct migration *migration = intent_migration(intent, service->pool);

		if (!migration)
			migration = intent_migration(intent, next->pool);
		if (migration && (strcmp(next->pool, service->pool) != 0 ||
				  rings_differ(target, service, config, next)))
			return in_migration(migration, error);
	}
	return true;
}

static void forget_abandoned(struct intent *next, const struct config *config)
{
	const char *name;
	json_t *why;
	void *spare;

	json_object_foreach_safe(next->abandoned, spare, name, why) {
		const struct pool *old = config_pool(next->config, name, nullptr);
		const struct pool *new = config_pool(config, name, nullptr);

		if (new && (!old || old->digest != new->digest))
			json_object_del(next->abandoned, name);
	}
}

bool propose_config(struct proposal *proposal, struct config *config, GError **error)
{
	if (!respects_migrations(proposal->next, config, error))
		return false;
	describe_breaks(proposal->live, config, &proposal->outcome);

	const char *broken = outcome_line(&proposal->outcome, LIST_BREAKS, 0);

	if (broken && !proposal->force)
		return fail_as(error, FAILURE_NEEDS_FORCE,
			       "%s; nothing was changed, so add --force if you accept that",
			       broken);
	describe_changes(proposal->next->config, config, &proposal->outcome);
	forget_abandoned(proposal->next, config);
	intent_forgive(proposal->next, config->digest);
	intent_advance(proposal->next, config);
	return true;
}

/* A timed migration starts with its first step. */
static double fraction_of(const struct control_request *request)
{
	if (request->has_fraction)
		return request->fraction;
	return request->pace.over > 0 ? 0.01 : 1;
}

/* Rolling one pool back finds its services' earlier pools by their names. */
static bool can_roll_back(const struct config *old, const struct config *config, GError **error)
{
	EACH_SERVICE(service, config) {
		const struct service *before = service_before(old, config, service);

		if (before && strcmp(before->name, service->name) &&
		    !services_select_alike(before, service))
			return fail(error,
				    "service \"%s\" cannot be renamed to \"%s\" while it migrates "
				    "to other backends; "
				    "rename it in a change of its own",
				    before->name, service->name);
	}
	return true;
}

static guint start_migrations(struct proposal *proposal, const struct intent *old)
{
	const struct config *config = proposal->next->config;
	struct migration migration = { nullptr,
				       old->config,
				       *intent_revision(old, 0),
				       fraction_of(proposal->request),
				       proposal->request->pace,
				       .stepped_at = g_get_monotonic_time() };
	g_autoptr(GHashTable) started = g_hash_table_new(g_str_hash, g_str_equal);

	EACH_SERVICE(service, config) {
		const struct service *before =
			g_hash_table_contains(started, service->pool)
				? nullptr
				: service_before(old->config, config, service);

		if (before && rings_differ(old->config, before, config, service) &&
		    !intent_migration(old, service->pool)) {
			migration.pool = service->pool;
			intent_add_migration(proposal->next, &migration);
			g_hash_table_add(started, service->pool);
			json_object_del(proposal->next->abandoned, service->pool);
			outcome_add(&proposal->outcome, LIST_MIGRATING, "%s", service->pool);
		}
	}
	return g_hash_table_size(started);
}

/* Applying the target again with --percent or --over sets the migrations that lead to it. */
static void set_migrations(struct proposal *proposal)
{
	struct intent *next = proposal->next;
	struct pace pace = proposal->request->pace;

	for (guint i = next->migrations->len; i-- > 0;) {
		struct migration *migration = intent_migration_at(next, i);

		outcome_add(&proposal->outcome, LIST_MIGRATING, "%s", migration->pool);
		g_free(migration->pace.guard);
		migration->pace = pace;
		migration->pace.guard = g_strdup(pace.guard);
		migration->paused = false;
		intent_set_fraction(next, migration,
				    pace.over ? migration->fraction
					      : fraction_of(proposal->request));
	}
	proposal->outcome.summary =
		pace.over
			? g_strdup_printf("migrate over %s", show_duration(pace.over).text)
			: g_strdup_printf("migrate to %g%%", fraction_of(proposal->request) * 100);
}

static bool migrates_as_asked(const struct proposal *proposal)
{
	struct pace pace = proposal->request->pace;

	EACH_MIGRATION(migration, proposal->next) {
		const struct pace *now = &migration->pace;

		if (now->over != pace.over || migration->paused ||
		    g_strcmp0(now->guard, pace.guard) || now->max_unhealthy != pace.max_unhealthy ||
		    now->max_is_share != pace.max_is_share ||
		    (!pace.over && migration->fraction != fraction_of(proposal->request)))
			return false;
	}
	return true;
}

static void note_unchanged(struct proposal *proposal)
{
	outcome_add(&proposal->outcome, LIST_NOTES,
		    "The config is unchanged, so nothing was done.");
	EACH_MIGRATION(migration, proposal->next) {
		outcome_add(&proposal->outcome, LIST_NOTES,
			    "Pool \"%s\" is still migrating, at %g%%.", migration->pool,
			    migration->fraction * 100);
		outcome_add(&proposal->outcome, LIST_MIGRATING, "%s", migration->pool);
	}
}

bool propose_apply(struct proposal *proposal, GError **error)
{
	const char *path = proposal->request->path;
	struct config *config = proposal->request->config;
	bool gradual = proposal->request->has_fraction || proposal->request->pace.over > 0;

	if (!g_strcmp0(path, proposal->config_path))
		proposal->next->file_digest = config->digest;
	if (config->digest == proposal->next->config->digest) {
		if (gradual && !migrates_as_asked(proposal))
			set_migrations(proposal);
		else
			note_unchanged(proposal);
		return true;
	}
	if (!propose_config(proposal, config, error))
		return false;
	if (fraction_of(proposal->request) == 1)
		return true;
	if (!can_roll_back(proposal->current->config, config, error))
		return false;
	if (start_migrations(proposal, proposal->current)) {
		g_autofree char *summary = proposal->outcome.summary;
		int64_t over = proposal->request->pace.over;

		proposal->outcome.summary =
			over ? g_strdup_printf("%s (over %s)", summary, show_duration(over).text)
			     : g_strdup_printf("%s (at %g%%)", summary,
					       fraction_of(proposal->request) * 100);
	} else {
		outcome_add(&proposal->outcome, LIST_NOTES,
			    "No ring changes, so there is nothing to migrate.");
	}
	return true;
}

static void log_rolled_back(const struct proposal *proposal)
{
	log_warning("%s was rolled back, so it is not applied again; use `ringlb apply` to bring "
		    "it back",
		    proposal->config_path);
}

bool propose_reload(struct proposal *proposal, GError **error)
{
	g_autoptr(Config) config = config_load(proposal->config_path, error);

	if (!config)
		return false;
	proposal->next->file_digest = config->digest;
	if (config->digest == proposal->next->config->digest)
		log_info("reload: the config is unchanged");
	else if (intent_was_rolled_back(proposal->next, config->digest))
		log_rolled_back(proposal);
	else
		return propose_config(proposal, config, error);
	return true;
}

static bool changes_a_check(const struct config *old, const struct config *new)
{
	EACH_POOL(pool, new) {
		const struct pool *before = config_pool(old, pool->name, nullptr);

		if (before && !pools_check_alike(before, pool))
			return true;
	}
	return false;
}

/* If the file is as it was when last applied, the saved config wins, since it has the commands
 * given since then. */
static bool applies_file(struct proposal *proposal, struct config *config)
{
	struct intent *next = proposal->next;
	g_autoptr(GError) conflict = nullptr;

	if (config->digest == next->file_digest || config->digest == next->config->digest)
		return false;
	if (intent_was_rolled_back(next, config->digest)) {
		log_rolled_back(proposal);
		return false;
	}
	/* A new check is probed against the old one's verdicts, which takes a running controller.
	 */
	proposal->reloads = !proposal->force && proposal->live->listeners->len &&
			    changes_a_check(next->config, config);
	if (proposal->reloads)
		return false;
	if (!propose_config(proposal, config, &conflict)) {
		log_error("%s has changed, but the saved config stays in force: %s",
			  proposal->config_path, conflict->message);
		return false;
	}
	log_info("%s has changed since it was last applied, so it is applied now",
		 proposal->config_path);
	return true;
}

bool propose_start(struct proposal *proposal, GError **error)
{
	struct intent *next = proposal->next;
	struct config *config = proposal->request->config;

	if (!next->config) {
		next->file_digest = config->digest;
		return propose_config(proposal, config, error);
	}
	if (!applies_file(proposal, config))
		proposal->outcome.summary =
			g_strdup(proposal->live->listeners->len ? "adopt what is forwarding"
								: "restore the saved state");
	if (next->config->digest == config->digest)
		next->file_digest = config->digest;
	return true;
}

bool propose_answers(struct proposal *proposal, GError **error)
{
	struct intent *next = proposal->next;

	json_decref(next->answers);
	next->answers = discovery_answers(proposal->discovery, next);
	proposal->routine = proposal->force = true;
	if (next->answers && !json_equal(next->answers, proposal->current->answers))
		describe_answers(proposal->current, next, &proposal->outcome);
	return true;
}
