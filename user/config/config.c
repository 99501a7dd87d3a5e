/* Allocating and freeing a config and its parts, and looking things up in them. */
#include "config/config.h"

#include <netinet/in.h>

#include "config/suggest.h"

enum { TCP_FLOW_TIMEOUT = 15 * 60 * 1000, UDP_FLOW_TIMEOUT = 30 * 1000 };

const char *const xdp_names[] = { "auto", "native", "generic", nullptr };
const char *const all_down_names[] = { "use", "refuse", nullptr };
const char *const on_down_names[] = { "keep", "reset", nullptr };
const char *const ring_names[] = { "balanced", "ketama", nullptr };

void backend_clear(struct backend *backend)
{
	g_free(backend->address);
	g_free(backend->canonical);
	g_free(backend->query);
	g_free(backend->found_by);
	g_free(backend->name);
	g_strfreev(backend->labels);
}

static void pool_clear(void *memory)
{
	struct pool *pool = memory;

	for (uint32_t i = 0; i < pool->backend_count; i++)
		backend_clear(&pool->backends[i]);
	g_free(pool->backends);
	g_free(pool->name);
	health_clear(&pool->health);
	g_strfreev(pool->redis_cluster);
	g_free(pool->user);
	g_free(pool->password_file);
	tls_files_clear(&pool->tls_files);
	g_bytes_unref(pool->text);
}

struct pool *pool_ref(struct pool *pool)
{
	return g_atomic_rc_box_acquire(pool);
}

void pool_unref(struct pool *pool)
{
	if (pool)
		g_atomic_rc_box_release_full(pool, pool_clear);
}

static void service_clear(void *memory)
{
	struct service *service = memory;

	g_free(service->name);
	g_free(service->listeners);
	g_free(service->publish);
	g_free(service->pool);
	g_strfreev(service->require);
	prefix_list_clear(&service->allow);
	prefix_list_clear(&service->deny);
	g_bytes_unref(service->text);
}

struct service *service_ref(struct service *service)
{
	return g_atomic_rc_box_acquire(service);
}

void service_unref(struct service *service)
{
	if (service)
		g_atomic_rc_box_release_full(service, service_clear);
}

static void settings_clear(void *memory)
{
	struct settings *settings = memory;

	g_strfreev(settings->interfaces);
	g_free(settings->nat_sources);
	g_bytes_unref(settings->text);
}

static void config_clear(void *memory)
{
	struct config *config = memory;

	g_clear_pointer(&config->claims, g_array_unref);
	g_hash_table_unref(config->pools_by_name);
	g_hash_table_unref(config->services_by_name);
	g_ptr_array_unref(config->pools);
	g_ptr_array_unref(config->services);
	g_atomic_rc_box_release_full(config->settings, settings_clear);
}

struct config *config_new(struct settings *settings)
{
	struct config *config = g_atomic_rc_box_new0(struct config);

	config->settings = settings ? g_atomic_rc_box_acquire(settings)
				    : g_atomic_rc_box_new0(struct settings);
	config->pools = g_ptr_array_new_with_free_func((GDestroyNotify)pool_unref);
	config->services = g_ptr_array_new_with_free_func((GDestroyNotify)service_unref);
	config->pools_by_name = g_hash_table_new(g_str_hash, g_str_equal);
	config->services_by_name = g_hash_table_new(g_str_hash, g_str_equal);
	return config;
}

struct config *config_ref(struct config *config)
{
	return g_atomic_rc_box_acquire(config);
}

void config_unref(struct config *config)
{
	if (config)
		g_atomic_rc_box_release_full(config, config_clear);
}

struct pool *config_pool(const struct config *config, const char *name, GError **error)
{
	struct pool *pool = g_hash_table_lookup(config->pools_by_name, name);

	if (pool || !error)
		return pool;

	g_autofree const char **names = g_new0(const char *, config->pools->len + 1);

	for (guint i = 0; i < config->pools->len; i++)
		names[i] = ((struct pool *)config->pools->pdata[i])->name;

	g_autofree char *advice =
		suggest(name, names, names[0] ? "the pools are" : "add it under `pools`");

	fail(error, "there is no pool \"%.255s\"; %s", name, advice);
	return nullptr;
}

struct service *config_service(const struct config *config, const char *name, GError **error)
{
	struct service *service = g_hash_table_lookup(config->services_by_name, name);

	if (service || !error)
		return service;

	g_autofree const char **names =
		(const char **)g_hash_table_get_keys_as_array(config->services_by_name, nullptr);
	g_autofree char *advice =
		suggest(name, names, names[0] ? "the services are" : "add it under `services`");

	return fail_null(error, "there is no service \"%.255s\"; %s", name, advice);
}

bool config_needs_xdp(const struct config *config)
{
	return config->claims->len || (!config->services->len && config->settings->interfaces[0]);
}

struct shown show_listener(const struct listener *listener)
{
	struct shown first =
		show_endpoint(&(struct endpoint){ listener->address, listener->first });

	return listener->last == listener->first ? first
						 : show("%s-%u", first.text, listener->last);
}

int64_t service_flow_timeout(const struct service *service, uint8_t protocol)
{
	if (service->flow_timeout != TIMEOUT_DEFAULT)
		return service->flow_timeout;
	return protocol == IPPROTO_TCP ? TCP_FLOW_TIMEOUT : UDP_FLOW_TIMEOUT;
}

bool service_lingers(const struct service *service, uint8_t protocol)
{
	return forward_modes[service->forward].translates && protocol == IPPROTO_TCP &&
	       (!service->flow_timeout || service->flow_timeout == TIMEOUT_DEFAULT);
}

const char *explain_all_down(const struct pool *pool)
{
	return pool->all_down == ALL_DOWN_REFUSE ? "new connections are refused" : "all are used";
}

bool services_select_alike(const struct service *a, const struct service *b)
{
	return !strcmp(a->pool, b->pool) &&
	       g_strv_equal((const char **)a->require, (const char **)b->require);
}

uint64_t service_selection(const struct service *service)
{
	uint64_t hash = name_hash(service->pool);

	for (char **label = service->require; *label; label++)
		hash = 31 * hash + name_hash(*label);
	return hash;
}

const char *backend_key(const struct pool *pool, const struct backend *backend)
{
	if (backend->name)
		return backend->name;
	/* nginx hashes a server's address as it is written. */
	return backend->canonical && pool->ring != RING_KETAMA ? backend->canonical
							       : backend->address;
}

bool backend_has_labels(const struct backend *backend, char **labels)
{
	for (; *labels; labels++)
		if (!g_strv_contains((const char *const *)backend->labels, *labels))
			return false;
	return true;
}

/* Whether the text is the DNS name that it has or came from, with or without the port. */
static bool has_dns_name(const struct backend *backend, const char *text)
{
	const char *name = backend->query ? backend->address : backend->found_by;
	size_t length = strlen(text);

	return name && !g_ascii_strncasecmp(name, text, length) && strchr(":", name[length]);
}

const struct backend *pool_backend(const struct pool *pool, const char *text, GError **error)
{
	const struct backend *named = nullptr, *near[2] = { nullptr, nullptr };
	struct endpoint at;
	bool is_address = endpoint_parse(text, &at, nullptr);

	EACH_OF(backend, pool->backends, pool->backend_count) {
		if (backend->name && !strcmp(backend->name, text))
			named = backend;
		if (has_dns_name(backend, text))
			near[near[0] != nullptr] = backend;
		if (!is_address || !address_equal(&backend->at.address, &at.address))
			continue;
		if (backend->at.port == at.port)
			return backend;
		if (!at.port || !backend->at.port)
			near[near[0] != nullptr] = backend;
	}
	if (named || (near[0] && !near[1]))
		return named ? named : near[0];
	if (near[1])
		fail(error, "%s matches both %s and %s in pool \"%s\"; %s", text, near[0]->address,
		     near[1]->address, pool->name,
		     near[0]->found_by ? "give one address" : "add the port");
	else if (pool->follows_dns)
		fail(error,
		     "pool \"%s\" has no entry \"%.255s\"; an address that DNS gives can only be "
		     "drained, and `ringlb config` lists the entries",
		     pool->name, text);
	else
		fail(error,
		     "pool \"%s\" has no backend \"%.255s\"; `ringlb status` lists its backends",
		     pool->name, text);
	return nullptr;
}
