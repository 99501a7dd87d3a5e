#include "state/intent.h"

#include "base/json.h"
#include "config/resolve.h"
#include "xxh.h"

enum { REVISIONS_KEPT = 16, ROLLED_BACK_KEPT = 64, HISTORY_KEPT = 100, CHANGES_KEPT = 25 };

static void clear_migration(void *pointer)
{
	struct migration *migration = pointer;

	g_free(migration->pool);
	g_free(migration->pace.guard);
	config_unref(migration->from);
}

static void clear_drain(void *drain)
{
	g_free(((struct drain *)drain)->pool);
}

struct intent *intent_new(void)
{
	struct intent *intent = g_new0(struct intent, 1);

	intent->revisions = g_array_new(false, false, sizeof(struct revision));
	intent->migrations = g_array_new(false, false, sizeof(struct migration));
	intent->drains = g_array_new(false, false, sizeof(struct drain));
	intent->rolled_back = g_array_new(false, false, sizeof(uint64_t));
	intent->history = json_array();
	intent->abandoned = json_object();
	g_array_set_clear_func(intent->migrations, clear_migration);
	g_array_set_clear_func(intent->drains, clear_drain);
	return intent;
}

struct intent *intent_copy(const struct intent *intent)
{
	struct intent *copy = intent_new();

	copy->config = intent->config ? config_ref(intent->config) : nullptr;
	copy->file_digest = intent->file_digest;
	copy->out = intent->out;
	copy->answers = json_incref(intent->answers);
	g_array_append_vals(copy->revisions, intent->revisions->data, intent->revisions->len);
	g_array_append_vals(copy->rolled_back, intent->rolled_back->data, intent->rolled_back->len);
	json_array_extend(copy->history, intent->history);
	json_object_update(copy->abandoned, intent->abandoned);
	EACH_MIGRATION(migration, intent)
		intent_add_migration(copy, migration);
	EACH_DRAIN(drain, intent)
		g_array_append_vals(copy->drains,
				    &(struct drain){ g_strdup(drain->pool), drain->at }, 1);
	return copy;
}

void intent_free(struct intent *intent)
{
	if (!intent)
		return;
	config_unref(intent->config);
	g_array_unref(intent->revisions);
	g_array_unref(intent->migrations);
	g_array_unref(intent->drains);
	g_array_unref(intent->rolled_back);
	json_decref(intent->history);
	json_decref(intent->answers);
	json_decref(intent->abandoned);
	g_free(intent);
}

void intent_advance(struct intent *intent, struct config *config)
{
	g_autoptr(GBytes) text = config_print(config);
	struct revision revision = {
		XXH3_64bits(g_bytes_get_data(text, nullptr), g_bytes_get_size(text)), config->digest
	};

	config_ref(config);
	config_unref(intent->config);
	intent->config = config;
	if (intent->revisions->len == REVISIONS_KEPT)
		g_array_remove_index(intent->revisions, 0);
	g_array_append_val(intent->revisions, revision);
}

void intent_disown_after(struct intent *intent, struct revision revision)
{
	for (guint back = 0; back < intent->revisions->len; back++) {
		uint64_t digest = intent_revision(intent, back)->digest;

		if (intent_revision(intent, back)->file == revision.file)
			break;
		intent_revision(intent, back)->undone = true;
		intent_forgive(intent, digest);
		if (intent->rolled_back->len == ROLLED_BACK_KEPT)
			g_array_remove_index(intent->rolled_back, 0);
		g_array_append_val(intent->rolled_back, digest);
	}
}

guint intent_previous(const struct intent *intent)
{
	for (guint back = 1; back < intent->revisions->len; back++)
		if (!intent_revision(intent, back)->undone)
			return back;
	return 0;
}

static int find_rolled_back(const struct intent *intent, uint64_t digest)
{
	for (guint i = 0; i < intent->rolled_back->len; i++)
		if (g_array_index(intent->rolled_back, uint64_t, i) == digest)
			return (int)i;
	return -1;
}

bool intent_was_rolled_back(const struct intent *intent, uint64_t digest)
{
	return find_rolled_back(intent, digest) >= 0;
}

void intent_forgive(struct intent *intent, uint64_t digest)
{
	int index = find_rolled_back(intent, digest);

	if (index >= 0)
		g_array_remove_index(intent->rolled_back, index);
}

struct pool *intent_resolve(const struct intent *intent, const char *name)
{
	struct pool *pool = config_pool(intent->config, name, nullptr);

	return pool ? pool_resolve(intent->config, pool, intent->answers, nullptr) : nullptr;
}

struct migration *intent_migration(const struct intent *intent, const char *pool)
{
	EACH_MIGRATION(migration, intent)
		if (!strcmp(migration->pool, pool))
			return migration;
	return nullptr;
}

void intent_add_migration(struct intent *intent, const struct migration *migration)
{
	struct migration copy = *migration;

	copy.pool = g_strdup(copy.pool);
	copy.pace.guard = g_strdup(copy.pace.guard);
	config_ref(copy.from);
	g_array_append_val(intent->migrations, copy);
}

void intent_end_migration(struct intent *intent, const struct migration *migration)
{
	g_array_remove_index(intent->migrations, migration - intent_migration_at(intent, 0));
}

void intent_set_fraction(struct intent *intent, struct migration *migration, double fraction)
{
	migration->fraction = fraction;
	migration->stepped_at = g_get_monotonic_time();
	if (fraction >= 1)
		intent_end_migration(intent, migration);
}

void intent_note_abandoned(struct intent *intent, const char *pool, const char *why)
{
	if (json_object_size(intent->abandoned) >= MAX_POOLS)
		json_object_del(intent->abandoned, FIRST_KEY(intent->abandoned));
	json_object_set_new(intent->abandoned, pool, json_text(why));
}

const struct drain *intent_drain(const struct intent *intent, const char *pool,
				 const struct endpoint *at)
{
	EACH_DRAIN(drain, intent)
		if (endpoint_same(&drain->at, at) && !strcmp(drain->pool, pool))
			return drain;
	return nullptr;
}

bool intent_set_drained(struct intent *intent, const char *pool, const struct endpoint *at,
			bool drained)
{
	const struct drain *drain = intent_drain(intent, pool, at);

	if (drained == (drain != nullptr))
		return false;
	if (drained)
		g_array_append_vals(intent->drains, &(struct drain){ g_strdup(pool), *at }, 1);
	else
		g_array_remove_index(intent->drains,
				     drain - &g_array_index(intent->drains, struct drain, 0));
	return true;
}

static uint64_t hash_of(const char *name, uint64_t first, uint64_t second)
{
	const uint64_t numbers[] = { first, second };

	return XXH64(numbers, sizeof(numbers), XXH64(name, strlen(name), 0));
}

/* A sum, so that no order matters. */
uint64_t intent_fingerprint(const struct intent *intent)
{
	const struct config *config = intent->config;
	uint64_t sum = 0;

	EACH_POOL(pool, config)
		sum += hash_of("pool", pool->digest, 0);
	EACH_SERVICE(service, config)
		sum += hash_of("service", service->digest, 0);
	EACH_MIGRATION(migration, intent) {
		const struct pool *from = config_pool(migration->from, migration->pool, nullptr);

		sum += hash_of(migration->pool, from ? from->digest : 0,
			       (uint64_t)(migration->fraction * 1e6));
	}
	EACH_DRAIN(drain, intent)
		sum += hash_of(drain->pool, XXH64(&drain->at.address, sizeof(drain->at.address), 0),
			       drain->at.port);
	return sum;
}

void intent_record(struct intent *intent, const char *cause, const char *summary,
		   const GPtrArray *changes)
{
	g_autoptr(GDateTime) now = g_date_time_new_now_utc();
	g_autofree char *time = g_date_time_format(now, "%FT%TZ");

	if (json_array_size(intent->history) >= HISTORY_KEPT)
		json_array_remove(intent->history, 0);
	json_append(intent->history, "{ss so so so}", "time", time, "cause", json_text(cause),
		    "summary", json_text(summary), "fingerprint",
		    json_hex(intent_fingerprint(intent)));

	json_t *entry = json_array_get(intent->history, json_array_size(intent->history) - 1);

	for (guint i = 0; changes && i < MIN(changes->len, CHANGES_KEPT); i++)
		json_add_line(entry, "changes", "%s", (const char *)changes->pdata[i]);
}
