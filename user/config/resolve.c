#include "config/resolve.h"

#include "base/problems.h"
#include "config/schema.h"
#include "config/validate.h"

/* Under ketama a unit of weight is 160 points, and SRV weights go up to 65,535. */
enum { MOST_POINTS = 1 << 21 };

struct expansion {
	const struct config *config;
	const struct pool *pool;
	const json_t *answers;
	GPtrArray *problems;
	GPtrArray *services; /* that use the pool */
	GArray *backends;
	GHashTable *taken; /* their endpoints */
};

static void add_backend(struct expansion *expansion, struct backend backend)
{
	g_hash_table_add(expansion->taken, g_memdup2(&backend.at, sizeof(backend.at)));
	g_array_append_val(expansion->backends, backend);
}

/* A name's addresses are added one after another, and it can have had only one of each family. */
static bool repeats_quic_id(const GArray *backends, const struct backend *backend)
{
	for (guint i = backends->len; i > 0 && i + 2 > backends->len; i--) {
		const struct backend *other = &g_array_index(backends, struct backend, i - 1);

		if (quic_id_same(&other->quic_id, &backend->quic_id) &&
		    address_family(&other->at.address) == address_family(&backend->at.address))
			return true;
	}
	return false;
}

static bool is_usable(const struct expansion *expansion, const struct backend *backend,
		      GError **error)
{
	if (!address_is_loopback(&backend->at.address) &&
	    !check_unicast(&backend->at.address, backend->address, error))
		return false;
	if (backend->quic_id.length && repeats_quic_id(expansion->backends, backend))
		return fail(error, "%s would share its `quic_id` with another of that family",
			    backend->address);
	EACH_POINTER(const struct service, service, expansion->services)
		if (backend_has_labels(backend, service->require) &&
		    !validate_found(expansion->config, service, backend, error))
			return false;
	return expansion->backends->len < MAX_BACKENDS ||
	       fail(error, "there are more than %d", MAX_BACKENDS);
}

/* A backend for each address, like `model`. Its name is for the only one. */
static void add_addresses(struct expansion *expansion, const struct backend *model,
			  const json_t *addresses)
{
	EACH_JSON(address, addresses) {
		struct backend found = *model;
		g_autoptr(GError) error = nullptr;

		if (!json_is_string(address) ||
		    !address_parse(json_string_value(address), &found.at.address, nullptr) ||
		    g_hash_table_contains(expansion->taken, &found.at))
			continue;

		struct shown text = show_endpoint(&found.at);

		found.address = text.text;
		found.query = found.canonical = nullptr;
		if (json_array_size(addresses) > 1)
			found.name = nullptr;
		if (is_usable(expansion, &found, &error))
			add_backend(expansion, backend_copy(&found));
		else if (expansion->problems)
			problem_add(expansion->problems, "dns_unusable",
				    "it is left out until the record or the config changes",
				    "pool \"%s\": %s gives an address that cannot be used: %s",
				    expansion->pool->name, model->found_by, error->message);
	}
}

static const json_t *addresses_of(const struct expansion *expansion, const json_t *record)
{
	return json_object_get(expansion->answers, json_get_text(record, "target"));
}

/* Records of all but the best priority give backups. */
static void add_targets(struct expansion *expansion, const struct backend *entry,
			const json_t *records)
{
	double best = UINT16_MAX;

	EACH_JSON(record, records)
		best = MIN(best, json_get_number(record, "priority"));
	EACH_JSON(record, records) {
		struct backend model = *entry;

		model.at.port = (uint16_t)json_get_number(record, "port");
		model.weight = (uint32_t)MIN(
			MAX(json_get_number(record, "weight"), 1) * entry->weight, MAX_WEIGHT);
		model.backup |= json_get_number(record, "priority") > best;
		add_addresses(expansion, &model, addresses_of(expansion, record));
	}
}

static uint64_t points_of(const struct pool *pool, uint32_t divisor)
{
	uint64_t points = 0;

	EACH_OF(backend, pool->backends, pool->backend_count)
		points += ring_member_points(pool->ring, pool->points, backend->weight / divisor);
	return points;
}

static void scale_weights(struct pool *pool)
{
	uint32_t divisor = 1;

	while (pool->ring == RING_KETAMA && points_of(pool, divisor) > MOST_POINTS)
		divisor *= 2;
	EACH_OF(backend, pool->backends, pool->backend_count)
		backend->weight = MAX(backend->weight / divisor, backend->weight > 0);
}

static int by_query(const void *left, const void *right)
{
	const struct backend *a = *(struct backend *const *)left,
			     *b = *(struct backend *const *)right;

	return strcmp(a->query, b->query) ?: a->at.port - b->at.port;
}

/* An address that is given twice goes to the entry that writes it out, or else to the first name in
 * the alphabet, so that the order of the config does not matter. */
static void expand(struct expansion *expansion)
{
	g_autoptr(GPtrArray) named = g_ptr_array_new();

	EACH_OF(backend, expansion->pool->backends, expansion->pool->backend_count) {
		if (backend->query)
			g_ptr_array_add(named, backend);
		else
			add_backend(expansion, backend_copy(backend));
	}
	g_ptr_array_sort(named, by_query);
	EACH_POINTER(const struct backend, entry, named) {
		struct backend model = *entry;

		model.found_by = entry->address;
		(backend_is_srv(entry) ? add_targets : add_addresses)(
			expansion, &model, json_object_get(expansion->answers, entry->query));
	}
}

struct pool *pool_resolve(const struct config *config, struct pool *pool, const json_t *answers,
			  GPtrArray *problems)
{
	if (!pool->follows_dns)
		return pool_ref(pool);

	g_autoptr(GPtrArray) services = g_ptr_array_new();
	g_autoptr(GHashTable) taken =
		g_hash_table_new_full(endpoint_hash, endpoint_same, g_free, nullptr);
	struct expansion expansion = { config,	 pool,
				       answers,	 problems,
				       services, g_array_new(false, false, sizeof(struct backend)),
				       taken };
	struct pool *resolved = pool_copy_settings(pool);

	EACH_SERVICE(service, config)
		if (!strcmp(service->pool, pool->name))
			g_ptr_array_add(services, service);
	expand(&expansion);
	resolved->backend_count = expansion.backends->len;
	resolved->backends = (void *)g_array_free(expansion.backends, false);
	scale_weights(resolved);
	pool_seal(resolved);
	return resolved;
}
