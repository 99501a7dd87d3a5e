/* Changes that make a new config out of an old one. */
#include "config/schema.h"
#include "config/validate.h"

struct backend backend_copy(const struct backend *backend)
{
	struct backend copy = *backend;

	copy.address = g_strdup(backend->address);
	copy.name = g_strdup(backend->name);
	copy.labels = g_strdupv(backend->labels);
	copy.canonical = g_strdup(backend->canonical);
	copy.query = g_strdup(backend->query);
	copy.found_by = g_strdup(backend->found_by);
	return copy;
}

struct pool *pool_copy_settings(const struct pool *pool)
{
	struct pool *copy = g_atomic_rc_box_new0(struct pool);

	*copy = *pool;
	copy->name = g_strdup(pool->name);
	copy->health = health_copy(&pool->health);
	copy->redis_cluster = g_strdupv(pool->redis_cluster);
	copy->user = g_strdup(pool->user);
	copy->password_file = g_strdup(pool->password_file);
	copy->tls_files = tls_files_copy(&pool->tls_files);
	copy->text = nullptr;
	copy->backends = nullptr;
	copy->backend_count = 0;
	return copy;
}

/* A copy to edit and then pool_seal(), with room for one more backend. */
static struct pool *pool_copy(const struct config *config, const char *name, GError **error)
{
	const struct pool *pool = config_pool(config, name, error);

	if (!pool)
		return nullptr;
	if (pool->redis_cluster[0])
		return fail_null(error,
				 "pool \"%s\" follows a Redis cluster; change the cluster itself",
				 name);

	struct backend *backends = allocate(pool->backend_count + 1, sizeof(*backends), error);

	if (!backends)
		return nullptr;

	struct pool *copy = pool_copy_settings(pool);

	copy->backend_count = pool->backend_count;
	copy->backends = backends;
	for (uint32_t i = 0; i < pool->backend_count; i++)
		backends[i] = backend_copy(&pool->backends[i]);
	return copy;
}

static struct config *with_pool(const struct config *before, struct pool *edited, GError **error)
{
	g_autoptr(Config) config = config_new(before->settings);
	const struct pool *replaced = config_pool(before, edited->name, nullptr);

	pool_seal(edited);
	EACH_POOL(old, before) {
		struct pool *pool = old == replaced ? edited : old;

		g_ptr_array_add(config->pools, pool_ref(pool));
		g_hash_table_insert(config->pools_by_name, pool->name, pool);
	}
	g_ptr_array_unref(config->services);
	g_hash_table_unref(config->services_by_name);
	config->services = g_ptr_array_ref(before->services);
	config->services_by_name = g_hash_table_ref(before->services_by_name);
	config->claims = g_array_ref(before->claims);
	config->points = before->points;
	return config_validate_edit(config, before, edited->name, error) ? g_steal_pointer(&config)
									 : nullptr;
}

static bool set_weight(struct backend *backend, uint32_t weight, GError **error)
{
	backend->weight = weight;
	return weight <= MAX_WEIGHT ||
	       fail(error, "weight %u is too large; give from 0 to %d", weight, MAX_WEIGHT);
}

static bool fill_backend(struct backend *backend, const struct backend *given, GError **error)
{
	backend->name = g_strdup(given->name);
	backend->backup = given->backup;
	backend->quic_id = given->quic_id;
	backend->labels = given->labels ? g_strdupv(given->labels) : g_new0(char *, 1);
	sort_labels(backend->labels);
	if (g_strv_length(backend->labels) > MAX_LABELS)
		return fail(error, "a backend has at most %d labels; remove some", MAX_LABELS);
	for (char **label = backend->labels; *label; label++)
		if (!check_label(*label, error))
			return false;
	return backend_set_address(backend, given->address, error) &&
	       (!backend->name || check_name(backend->name, error)) &&
	       set_weight(backend, given->weight, error);
}

struct config *config_add_backend(const struct config *config, const char *name,
				  const struct backend *backend, GError **error)
{
	g_autoptr(Pool) pool = pool_copy(config, name, error);

	if (!pool || !fill_backend(&pool->backends[pool->backend_count++], backend, error))
		return nullptr;
	return with_pool(config, pool, error);
}

struct config *config_remove_backend(const struct config *config, const char *name,
				     const char *text, GError **error)
{
	g_autoptr(Pool) pool = pool_copy(config, name, error);
	struct backend *backend =
		pool ? (struct backend *)pool_backend(pool, text, error) : nullptr;

	if (!backend)
		return nullptr;
	backend_clear(backend);
	pool->backend_count--;
	memmove(backend, backend + 1,
		(pool->backends + pool->backend_count - backend) * sizeof(*backend));
	return with_pool(config, pool, error);
}

struct config *config_set_weight(const struct config *config, const char *name, const char *text,
				 uint32_t weight, GError **error)
{
	g_autoptr(Pool) pool = pool_copy(config, name, error);
	struct backend *backend =
		pool ? (struct backend *)pool_backend(pool, text, error) : nullptr;

	return backend && set_weight(backend, weight, error) ? with_pool(config, pool, error)
							     : nullptr;
}

/* A copy to edit and then service_seal(), which selects its backends as `selector` does. */
static struct service *service_copy(const struct service *service, const struct service *selector)
{
	struct service *copy = g_atomic_rc_box_new0(struct service);

	*copy = *service;
	copy->name = g_strdup(service->name);
	copy->publish = g_strdup(service->publish);
	copy->listeners =
		g_memdup2(service->listeners, service->listener_count * sizeof(struct listener));
	copy->allow = prefix_list_copy(&service->allow);
	copy->deny = prefix_list_copy(&service->deny);
	copy->pool = g_strdup(selector->pool);
	copy->require = g_strdupv(selector->require);
	return copy;
}

static struct service *with_backends_of(const struct service *service,
					const struct service *earlier)
{
	struct service *copy = service_copy(service, earlier);

	service_seal(copy);
	return copy;
}

/* Takes the list. */
static struct service *with_deny(struct service *service, struct prefix_list deny)
{
	if (deny.digest == service->deny.digest) {
		prefix_list_clear(&deny);
		return service_ref(service);
	}

	struct service *copy = service_copy(service, service);

	prefix_list_clear(&copy->deny);
	copy->deny = deny;
	service_seal(copy);
	return copy;
}

struct config *config_edit_deny(const struct config *current, const char *name,
				const struct prefix_list *prefixes, prefix_list_edit *edit,
				GError **error)
{
	g_autoptr(Config) config = config_new(current->settings);
	const struct service *only = name ? config_service(current, name, error) : nullptr;
	struct location where;
	uint32_t total = 0;

	if (name && !only)
		return nullptr;
	EACH_POOL(pool, current)
		g_ptr_array_add(config->pools, pool_ref(pool));
	EACH_SERVICE(service, current) {
		bool chosen = only ? service == only : service->listener_count > 0;

		service = chosen ? with_deny(service, edit(&service->deny, prefixes))
				 : service_ref(service);
		g_ptr_array_add(config->services, service);
		total += service->deny.count;
		if (total > MAX_DENIED)
			return fail_null(error,
					 "the services would deny more than %d prefixes in all, "
					 "which is the limit; remove some, or use shorter ones",
					 MAX_DENIED);
	}
	return config_validate(config, &where, error) ? g_steal_pointer(&config) : nullptr;
}

struct config *config_restore_pool(const struct config *current, const struct config *earlier,
				   const char *name, GError **error)
{
	g_autoptr(GHashTable) used = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(Config) config = config_new(current->settings);
	struct pool *restored = config_pool(earlier, name, nullptr);
	struct location where;

	if (!restored && !config_pool(current, name, error))
		return nullptr;
	EACH_SERVICE(service, current) {
		const struct service *was =
			g_hash_table_lookup(earlier->services_by_name, service->name);

		service = was && !strcmp(service->pool, name) ? with_backends_of(service, was)
							      : service_ref(service);
		g_ptr_array_add(config->services, service);
		g_hash_table_add(used, service->pool);
	}
	/* A pool that `earlier` lacks stays only while a service needs it. */
	EACH_POOL(pool, current) {
		bool named = !strcmp(pool->name, name);

		if (!named || restored || g_hash_table_contains(used, name))
			g_ptr_array_add(config->pools,
					pool_ref(named && restored ? restored : pool));
	}
	EACH_POOL(pool, earlier)
		if (!config_pool(current, pool->name, nullptr) &&
		    (pool == restored || g_hash_table_contains(used, pool->name)))
			g_ptr_array_add(config->pools, pool_ref(pool));
	return config_validate(config, &where, error) ? g_steal_pointer(&config) : nullptr;
}
