#include "cli/ring_source.h"

#include "backends/discovery.h"
#include "config/resolve.h"

struct ring_options ring_options;

static bool steered_only_by_slot(const struct config *config, const struct pool *pool)
{
	bool used = false;

	EACH_SERVICE(service, config) {
		if (strcmp(service->pool, pool->name))
			continue;
		if (steer_modes[service->steer].layout != LAYOUT_SLOTS)
			return false;
		used = true;
	}
	return used;
}

/* It looks up that pool's names alone. */
static bool resolve_pool(struct ring_source *source, GError **error)
{
	g_autoptr(Intent) intent = intent_new();
	struct pool *pool = config_pool(source->config, source->pool->name, nullptr);

	intent->config = config_new(source->config->settings);
	g_ptr_array_add(intent->config->pools, pool_ref(pool));
	if (!discover_now(intent, error))
		return false;
	source->pool = source->resolved =
		pool_resolve(source->config, pool, intent->answers, nullptr);
	return true;
}

bool ring_source_select(struct ring_source *source, const char *path, const char *pool,
			GError **error)
{
	g_autofree char *labels =
		ring_options.require ? g_strjoinv(",", ring_options.require) : nullptr;

	source->require = g_strsplit(labels ? labels : "", ",", -1);
	for (char **label = source->require; *label; label++)
		g_strstrip(*label);
	source->config = config_load(path, error);
	if (!source->config)
		return false;
	source->pool = config_pool(source->config, pool, error);
	if (!source->pool)
		return fail_within(error, "%s: ", path);
	if (source->pool->redis_cluster[0])
		return fail(
			error,
			"pool \"%s\" follows a Redis Cluster, so the config does not decide its "
			"slots; use `ringlb redis keys --cluster %s`",
			pool, source->pool->redis_cluster[0]);
	if (source->pool->follows_dns && !resolve_pool(source, error))
		return fail_within(error, "%s: ", path);
	source->members = members_select(source->pool, source->require);
	source->slots = ring_options.slots || steered_only_by_slot(source->config, source->pool);
	return source->members->weight ||
	       fail(error,
		    "%s: no backend of pool \"%s\" has both a weight and the labels \"%s\"; check "
		    "--require",
		    path, pool, labels);
}

bool ring_source_place(struct ring_source *source, const char *path, const char *pool,
		       GError **error)
{
	if (!ring_source_select(source, path, pool, error))
		return false;

	const struct members *members = source->members;

	source->ring = source->slots ? ring_place_slots(members->ring, members->count, error)
				     : members_place(members, error);
	if (!source->ring)
		return false;
	source->lengths = g_new0(uint64_t, members->count);
	ring_measure(source->ring, source->lengths);
	return true;
}

void ring_source_clear(struct ring_source *source)
{
	g_strfreev(source->require);
	g_free(source->lengths);
	g_free(source->ring);
	members_free(source->members);
	pool_unref(source->resolved);
	g_clear_pointer(&source->config, config_unref);
}
