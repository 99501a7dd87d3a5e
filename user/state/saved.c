#include "state/saved.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/json.h"
#include "xxh.h"

enum { FORMAT = 1 };

#define STATE_FILE "state.json"
#define CONFIG_PREFIX "config-"

static char *config_path(const char *state_dir, uint64_t file)
{
	return g_strdup_printf("%s/" CONFIG_PREFIX "%016" PRIx64 ".yaml", state_dir, file);
}

static char *topology_path(const char *state_dir, uint64_t key)
{
	return g_strdup_printf("%s/cluster-%016" PRIx64 ".json", state_dir, key);
}

int saved_lock(const char *state_dir, GError **error)
{
	int fd = g_mkdir_with_parents(state_dir, 0700)
			 ? -1
			 : open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0) {
		fail(error,
		     "cannot use the state folder %s: %m; run as root, or name another with "
		     "--state-dir",
		     state_dir);
	} else if (flock(fd, LOCK_EX | LOCK_NB)) {
		fail(error,
		     "a controller is already running in %s; use `ringlb apply` to change its "
		     "config, or "
		     "give this one its own --state-dir",
		     state_dir);
		close(fd);
		return -1;
	}
	return fd;
}

bool saved_exists(const char *state_dir)
{
	g_autofree char *path = g_build_filename(state_dir, STATE_FILE, nullptr);

	return g_file_test(path, G_FILE_TEST_EXISTS);
}

static bool damaged(GError **error, const char *path, const char *why)
{
	return fail(error,
		    "the saved state %s is damaged: %s\n"
		    "What is forwarding has not changed. Restore the file from a backup, or "
		    "move " STATE_FILE
		    " away to start from the config file, without command-line changes.",
		    path, why);
}

struct config *saved_config(const char *state_dir, struct revision revision, GError **error)
{
	g_autofree char *path = config_path(state_dir, revision.file), *text = nullptr;
	g_autoptr(GError) problem = nullptr;
	size_t size;

	if (!g_file_get_contents(path, &text, &size, &problem))
		damaged(error, path, problem->message);
	else if (XXH3_64bits(text, size) != revision.file)
		damaged(error, path, "its content has changed");
	else
		return config_parse(path, text, size, error);
	return nullptr;
}

static json_t *revision_to_json(struct revision revision)
{
	return json_pack("{so so sb}", "file", json_hex(revision.file), "digest",
			 json_hex(revision.digest), "undone", revision.undone);
}

static struct revision revision_from_json(const json_t *json)
{
	return (struct revision){ json_hex_value(json_object_get(json, "file")),
				  json_hex_value(json_object_get(json, "digest")),
				  json_get_flag(json, "undone") };
}

static json_t *migration_to_json(const struct migration *migration)
{
	return json_pack("{ss so sf sb sI ss? sf sb}", "pool", migration->pool, "from",
			 revision_to_json(migration->revision), "fraction", migration->fraction,
			 "paused", migration->paused, "over_ms", (json_int_t)migration->pace.over,
			 "guard", migration->pace.guard, "max_unhealthy",
			 migration->pace.max_unhealthy, "max_is_share",
			 migration->pace.max_is_share);
}

static json_t *intent_to_json(const struct intent *intent)
{
	json_t *revisions = json_array(), *migrations = json_array(), *drains = json_array(),
	       *rolled_back = json_array();

	EACH_ELEMENT(struct revision, revision, intent->revisions)
		json_array_append_new(revisions, revision_to_json(*revision));
	EACH_MIGRATION(migration, intent)
		json_array_append_new(migrations, migration_to_json(migration));
	EACH_ELEMENT(uint64_t, digest, intent->rolled_back)
		json_array_append_new(rolled_back, json_hex(*digest));
	EACH_DRAIN(drain, intent)
		json_append(drains, "{ss ss}", "pool", drain->pool, "address",
			    show_endpoint(&drain->at).text);
	return json_pack("{si so so so so so sb sO sO sO*}", "format", FORMAT, "revisions",
			 revisions, "migrations", migrations, "drains", drains, "rolled_back",
			 rolled_back, "file_digest", json_hex(intent->file_digest), "out",
			 intent->out, "abandoned", intent->abandoned, "history", intent->history,
			 "dns", intent->answers);
}

/* Pools that began to migrate together share the config that they came from. */
static struct config *config_before(const char *state_dir, const struct intent *intent,
				    struct revision revision, GError **error)
{
	EACH_MIGRATION(migration, intent)
		if (migration->revision.file == revision.file)
			return config_ref(migration->from);
	return saved_config(state_dir, revision, error);
}

static bool read_migration(const char *state_dir, const char *path, struct intent *intent,
			   json_t *json, GError **error)
{
	struct migration migration = {
		.pool = (char *)json_get_text(json, "pool"),
		.revision = revision_from_json(json_object_get(json, "from")),
		.fraction = json_get_number(json, "fraction"),
		.paused = json_get_flag(json, "paused"),
		.pace = { json_integer_value(json_object_get(json, "over_ms")),
			  (char *)json_get_text(json, "guard"),
			  json_get_number(json, "max_unhealthy"),
			  json_get_flag(json, "max_is_share") },
		.stepped_at = g_get_monotonic_time(),
	};

	if (!migration.pool || !config_pool(intent->config, migration.pool, nullptr) ||
	    migration.fraction < 0 || migration.fraction > 1 || migration.pace.over < 0)
		return damaged(error, path, "a migration makes no sense");

	g_autoptr(Config) from = config_before(state_dir, intent, migration.revision, error);

	migration.from = from;
	if (from)
		intent_add_migration(intent, &migration);
	return from;
}

static bool read_drain(const char *path, struct intent *intent, json_t *json, GError **error)
{
	const char *pool = json_get_text(json, "pool"), *address = json_get_text(json, "address");
	struct drain drain;

	if (!pool || !address || !endpoint_parse(address, &drain.at, nullptr))
		return damaged(error, path, "a drain makes no sense");
	drain.pool = g_strdup(pool);
	g_array_append_val(intent->drains, drain);
	return true;
}

static bool intent_from_json(const char *state_dir, const char *path, json_t *json,
			     struct intent *intent, GError **error)
{
	json_t *revisions, *migrations, *drains, *rolled_back, *file_digest, *history;
	json_error_t problem;
	int out;

	if (json_get_number(json, "format") > FORMAT)
		return fail(error,
			    "%s has format %.0f, from a newer ringlb; this one reads format %d, so "
			    "run the newer one",
			    path, json_get_number(json, "format"), FORMAT);
	if (json_unpack_ex(json, &problem, 0, "{so so so so so sb so}", "revisions", &revisions,
			   "migrations", &migrations, "drains", &drains, "rolled_back",
			   &rolled_back, "file_digest", &file_digest, "out", &out, "history",
			   &history))
		return damaged(error, path, problem.text);
	if (json_get_number(json, "format") != FORMAT || !json_array_size(revisions) ||
	    !json_is_array(migrations) || !json_is_array(drains) || !json_is_array(rolled_back) ||
	    json_array_extend(intent->history, history))
		return damaged(error, path, "a part is missing");
	intent->out = out;
	intent->answers = json_incref(json_object_get(json, "dns"));
	json_object_update(intent->abandoned, json_object_get(json, "abandoned"));
	intent->file_digest = json_hex_value(file_digest);
	EACH_JSON(item, revisions)
		g_array_append_vals(intent->revisions,
				    (struct revision[]){ revision_from_json(item) }, 1);
	EACH_JSON(item, rolled_back)
		g_array_append_vals(intent->rolled_back, &(uint64_t){ json_hex_value(item) }, 1);
	intent->config = saved_config(state_dir, *intent_revision(intent, 0), error);
	if (!intent->config)
		return false;
	EACH_JSON(item, migrations)
		if (!read_migration(state_dir, path, intent, item, error))
			return false;
	EACH_JSON(item, drains)
		if (!read_drain(path, intent, item, error))
			return false;
	return true;
}

struct intent *saved_load(const char *state_dir, GError **error)
{
	g_autofree char *path = g_build_filename(state_dir, STATE_FILE, nullptr);
	g_autoptr(Intent) intent = intent_new();
	json_error_t problem;

	if (access(path, R_OK)) {
		if (errno == ENOENT)
			return g_steal_pointer(&intent);
		return fail_null(error, "cannot read %s: %m; run this as root", path);
	}

	g_autoptr(json_t) json = json_load_file(path, 0, &problem);

	if (json ? !intent_from_json(state_dir, path, json, intent, error)
		 : !damaged(error, path, problem.text))
		return nullptr;
	return g_steal_pointer(&intent);
}

struct intent *saved_load_config(const char *state_dir, GError **error)
{
	g_autoptr(Intent) intent = saved_load(state_dir, error);

	if (intent && !intent->config)
		return fail_null(error,
				 "nothing is saved in %s; start with `ringlb run CONFIG`, or give "
				 "--state-dir",
				 state_dir);
	return g_steal_pointer(&intent);
}

static bool write_file(const char *path, const char *text, size_t size, GError **error)
{
	/* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the values are bits. */
	GFileSetContentsFlags flags = G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE;
	g_autoptr(GError) problem = nullptr;

	return g_file_set_contents_full(path, text, (gssize)size, flags, 0600, &problem) ||
	       fail(error, "cannot save the state, so nothing was changed: %s", problem->message);
}

/* A file of that name has the same text, unless it was damaged. */
static bool store_config(const char *state_dir, const struct config *config, uint64_t file,
			 GError **error)
{
	g_autofree char *path = config_path(state_dir, file), *present = nullptr;
	size_t size;

	if (g_file_get_contents(path, &present, &size, nullptr) &&
	    XXH3_64bits(present, size) == file)
		return true;

	g_autoptr(GBytes) text = config_print(config);

	return write_file(path, g_bytes_get_data(text, nullptr), g_bytes_get_size(text), error);
}

struct early_save {
	const char *state_dir;
	const struct intent *intent;
	GThread *thread;
};

static void *store_early(void *pointer)
{
	const struct early_save *save = pointer;

	store_config(save->state_dir, save->intent->config, intent_revision(save->intent, 0)->file,
		     nullptr);
	return nullptr;
}

struct early_save *saved_start_early(const char *state_dir, const struct intent *intent)
{
	struct early_save *save = NEW(struct early_save, state_dir, intent);

	save->thread = g_thread_try_new("save", store_early, save, nullptr);
	return save;
}

void saved_end_early(struct early_save *save)
{
	if (save->thread)
		g_thread_join(save->thread);
	g_free(save);
}

bool saved_store(const char *state_dir, const struct intent *intent, GError **error)
{
	g_autofree char *path = g_build_filename(state_dir, STATE_FILE, nullptr);
	g_autoptr(json_t) json = intent_to_json(intent);
	g_autofree char *text = json_dumps(json, JSON_INDENT(1));

	if (!text)
		return fail(error, "cannot save the state, so nothing was changed: out of memory");
	return store_config(state_dir, intent->config, intent_revision(intent, 0)->file, error) &&
	       write_file(path, text, strlen(text), error);
}

bool saved_restore(const char *state_dir, struct intent *intent, GError **error)
{
	EACH_MIGRATION(migration, intent)
		if (!store_config(state_dir, migration->from, migration->revision.file, error))
			return false;
	for (guint back = intent->revisions->len - 1; back; back--) {
		g_autofree char *path = config_path(state_dir, intent_revision(intent, back)->file);

		if (access(path, F_OK))
			g_array_remove_index(intent->revisions, intent->revisions->len - 1 - back);
	}
	return saved_store(state_dir, intent, error);
}

static bool is_needed(const char *state_dir, const struct intent *intent, const char *path)
{
	for (guint i = 0; i < intent->revisions->len + intent->migrations->len; i++) {
		g_autofree char *needed = config_path(
			state_dir, i < intent->revisions->len
					   ? intent_revision(intent, i)->file
					   : intent_migration_at(intent, i - intent->revisions->len)
						     ->revision.file);

		if (!strcmp(path, needed))
			return true;
	}
	return false;
}

/* A crash leaves GLib's temporary files, whose names end in six more characters. */
void saved_tidy(const char *state_dir, const struct intent *intent)
{
	g_autoptr(GDir) folder = g_dir_open(state_dir, 0, nullptr);
	g_autoptr(GRegex) ours = g_regex_new(
		"^(" CONFIG_PREFIX "[0-9a-f]{16}\\.yaml(\\.\\w{6})?|" STATE_FILE "\\.[0-9A-Z]{6})$",
		0, 0, nullptr);

	for (const char *name; folder && (name = g_dir_read_name(folder));) {
		g_autofree char *path = g_strdup_printf("%s/%s", state_dir, name);

		if (g_regex_match(ours, name, 0, nullptr) && !is_needed(state_dir, intent, path))
			g_unlink(path);
	}
}

struct topology *saved_topology(const char *state_dir, uint64_t key)
{
	g_autofree char *path = topology_path(state_dir, key);
	g_autoptr(json_t) json = json_load_file(path, 0, nullptr);

	return json ? topology_from_json(json, nullptr) : nullptr;
}

void saved_store_topology(const char *state_dir, uint64_t key, const struct topology *topology)
{
	g_autofree char *path = topology_path(state_dir, key);
	g_autoptr(json_t) json = topology_to_json(topology);
	g_autofree char *text = json_dumps(json, JSON_COMPACT);

	if (text)
		write_file(path, text, strlen(text), nullptr);
}

void saved_forget_topology(const char *state_dir, uint64_t key)
{
	g_autofree char *path = topology_path(state_dir, key);

	g_unlink(path);
}

uint64_t cluster_key(const struct pool *pool)
{
	uint64_t key = name_hash(pool->user ? pool->user : "") +
		       3 * name_hash(pool->password_file ? pool->password_file : "");

	if (pool->tls)
		key += 7 * name_hash(pool->tls_files.ca ?: "") +
		       11 * name_hash(pool->tls_files.cert ?: "") +
		       13 * name_hash(pool->tls_files.key ?: "");
	for (char **seed = pool->redis_cluster; *seed; seed++)
		key += 5 * name_hash(*seed);
	return key;
}
