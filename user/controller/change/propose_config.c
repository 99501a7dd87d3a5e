/* Proposals of a whole config. */
#include "base/json.h"
#include "base/log.h"
#include "controller/change/describe.h"
#include "controller/change/preflight.h"
#include "controller/change/proposals.h"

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
	for (guint i = 0; i < intent->migrations->len; i++) {
		const struct migration *migration = intent_migration_at(intent, i);
		const struct pool *pool = config_pool(config, migration->pool, NULL);

		if (!pool || pool->digest != config_pool(target, migration->pool, NULL)->digest)
			return in_migration(migration, error);
	}
	for (guint i = 0; i < target->services->len; i++) {
		const struct service *service = target->services->pdata[i];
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
		const struct pool *old = config_pool(next->config, name, NULL);
		const struct pool *new = config_pool(config, name, NULL);

		if (new && (!old || old->digest != new->digest))
			json_object_del(next->abandoned, name);
	}
}

bool propose_config(struct controller *controller, struct change *change, struct config *config,
		    GError **error)
{
	if (!respects_migrations(change->next, config, error))
		return false;
	find_breaks(controller, config, change->result);

	const char *broken =
		json_string_value(json_array_get(json_object_get(change->result, "breaks"), 0));

	if (broken && !change->force)
		return fail(error,
			    "%s; nothing was changed, so apply it with --force if you accept that",
			    broken);
	change->summary = describe_changes(change->next->config, config, change->result);
	forget_abandoned(change->next, config);
	intent_forgive(change->next, config->digest);
	intent_advance(change->next, config);
	return true;
}

static struct pace pace_of(const json_t *request)
{
	return (struct pace){ (int64_t)json_get_number(request, "over"),
			      (char *)json_get_text(request, "guard"),
			      json_get_number(request, "max_unhealthy"),
			      json_get_flag(request, "max_is_share") };
}

/* A timed migration starts with its first step. */
static double fraction_of(const json_t *request)
{
	if (json_object_get(request, "fraction"))
		return CLAMP(json_get_number(request, "fraction"), 0, 1);
	return pace_of(request).over > 0 ? 0.01 : 1;
}

/* Rolling one pool back finds its services' earlier pools by their names. */
static bool can_roll_back(const struct config *old, const struct config *config, GError **error)
{
	for (guint i = 0; i < config->services->len; i++) {
		const struct service *service = config->services->pdata[i];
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

static guint start_migrations(struct change *change, const struct intent *old)
{
	const struct config *config = change->next->config;
	struct migration migration = { NULL,
				       old->config,
				       *intent_revision(old, 0),
				       fraction_of(change->request),
				       pace_of(change->request),
				       .stepped_at = g_get_monotonic_time() };
	g_autoptr(GHashTable) started = g_hash_table_new(g_str_hash, g_str_equal);

	for (guint i = 0; i < config->services->len; i++) {
		const struct service *service = config->services->pdata[i];
		const struct service *before =
			g_hash_table_contains(started, service->pool)
				? NULL
				: service_before(old->config, config, service);

		if (before && rings_differ(old->config, before, config, service) &&
		    !intent_migration(old, service->pool)) {
			migration.pool = service->pool;
			intent_add_migration(change->next, &migration);
			g_hash_table_add(started, service->pool);
			json_object_del(change->next->abandoned, service->pool);
			json_add_line(change->result, "migrating", "%s", service->pool);
		}
	}
	return g_hash_table_size(started);
}

/* Applying the target again, with a dial, turns the migrations that lead to it. */
static void turn_migrations(struct change *change)
{
	struct intent *next = change->next;
	struct pace pace = pace_of(change->request);

	for (guint i = next->migrations->len; i-- > 0;) {
		struct migration *migration = intent_migration_at(next, i);

		json_add_line(change->result, "migrating", "%s", migration->pool);
		g_free(migration->pace.guard);
		migration->pace = pace;
		migration->pace.guard = g_strdup(pace.guard);
		migration->paused = false;
		turn_dial(next, migration,
			  pace.over ? migration->fraction : fraction_of(change->request));
	}
	change->summary =
		pace.over ? g_strdup_printf("migrate over %s", show_duration(pace.over).text)
			  : g_strdup_printf("migrate to %g%%", fraction_of(change->request) * 100);
}

static bool is_dialled_so(const struct change *change)
{
	struct pace pace = pace_of(change->request);

	for (guint i = 0; i < change->next->migrations->len; i++) {
		const struct migration *migration = intent_migration_at(change->next, i);
		const struct pace *now = &migration->pace;

		if (now->over != pace.over || migration->paused ||
		    g_strcmp0(now->guard, pace.guard) || now->max_unhealthy != pace.max_unhealthy ||
		    now->max_is_share != pace.max_is_share ||
		    (!pace.over && migration->fraction != fraction_of(change->request)))
			return false;
	}
	return true;
}

static void note_unchanged(struct change *change)
{
	json_add_line(change->result, "notes", "The config is unchanged, so nothing was done.");
	for (guint i = 0; i < change->next->migrations->len; i++) {
		const struct migration *migration = intent_migration_at(change->next, i);

		json_add_line(change->result, "notes", "Pool \"%s\" is still migrating, at %g%%.",
			      migration->pool, migration->fraction * 100);
		json_add_line(change->result, "migrating", "%s", migration->pool);
	}
}

bool propose_apply(struct controller *controller, struct change *change, GError **error)
{
	const char *path = json_get_text(change->request, "path");
	struct config *config = change->config;
	bool dialled =
		json_object_get(change->request, "fraction") || pace_of(change->request).over > 0;

	if (!config)
		return fail(error, "the request has no config");
	if (!g_strcmp0(path, controller->config_path))
		change->next->file_digest = config->digest;
	if (config->digest == change->next->config->digest) {
		if (dialled && !is_dialled_so(change))
			turn_migrations(change);
		else
			note_unchanged(change);
		return true;
	}
	if (!propose_config(controller, change, config, error))
		return false;
	if (fraction_of(change->request) == 1)
		return true;
	if (!can_roll_back(controller->intent->config, config, error))
		return false;
	if (start_migrations(change, controller->intent)) {
		g_autofree char *summary = change->summary;
		int64_t over = pace_of(change->request).over;

		change->summary =
			over ? g_strdup_printf("%s (over %s)", summary, show_duration(over).text)
			     : g_strdup_printf("%s (at %g%%)", summary,
					       fraction_of(change->request) * 100);
	} else {
		json_add_line(change->result, "notes",
			      "No ring changes, so there is nothing to migrate.");
	}
	return true;
}

static void log_rolled_back(const struct controller *controller)
{
	log_warning("%s was rolled back, so it is not applied again; use `ringlb apply` to bring "
		    "it back",
		    controller->config_path);
}

bool propose_reload(struct controller *controller, struct change *change, GError **error)
{
	g_autoptr(Config) config = config_load(controller->config_path, error);

	if (!config)
		return false;
	change->next->file_digest = config->digest;
	if (config->digest == change->next->config->digest)
		log_info("reload: the config is unchanged");
	else if (intent_was_rolled_back(change->next, config->digest))
		log_rolled_back(controller);
	else
		return propose_config(controller, change, config, error);
	return true;
}

/* A file that has not changed says nothing new, so commands given since then stand. */
static bool applies_file(struct controller *controller, struct change *change,
			 struct config *config)
{
	struct intent *next = change->next;
	g_autoptr(GError) conflict = NULL;

	if (config->digest == next->file_digest || config->digest == next->config->digest)
		return false;
	if (intent_was_rolled_back(next, config->digest)) {
		log_rolled_back(controller);
		return false;
	}
	if (!propose_config(controller, change, config, &conflict)) {
		log_error("%s has changed, but the saved config stays in force: %s",
			  controller->config_path, conflict->message);
		return false;
	}
	log_info("%s has changed since it was last applied, so it is applied now",
		 controller->config_path);
	return true;
}

bool propose_start(struct controller *controller, struct change *change, GError **error)
{
	struct intent *next = change->next;
	struct config *config = change->config;

	if (!next->config) {
		next->file_digest = config->digest;
		return propose_config(controller, change, config, error);
	}
	if (!applies_file(controller, change, config))
		change->summary = g_strdup(controller->dataplane->root ? "adopt what is forwarding"
								       : "restore the saved state");
	if (next->config->digest == config->digest)
		next->file_digest = config->digest;
	return true;
}
