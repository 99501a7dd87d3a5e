#include "config/validate.h"

#include <linux/rtnetlink.h>

#include "config/publish.h"
#include "config/schema.h"
#include "xxh.h"

static bool check_duplicates(const struct pool *pool, struct location *where, GError **error)
{
	g_autoptr(GHashTable) endpoints = g_hash_table_new(endpoint_hash, endpoint_same);
	g_autoptr(GHashTable) keys = g_hash_table_new(g_str_hash, g_str_equal);

	for (where->item = 0; where->item < pool->backend_count; where->item++) {
		struct backend *backend = &pool->backends[where->item];
		const char *key = backend_key(pool, backend);

		if (!g_hash_table_add(endpoints, &backend->at))
			return fail(error,
				    "duplicate backend %s in pool \"%s\"; list it once, and raise "
				    "its weight for a larger share",
				    backend->address, pool->name);
		if (!g_hash_table_add(keys, (char *)key))
			return fail(error,
				    "duplicate backend name \"%s\" in pool \"%s\"; rename one", key,
				    pool->name);
	}
	where->item = 0;
	return true;
}

static bool check_quic_ids(const struct pool *pool, struct location *where, GError **error)
{
	g_autoptr(GHashTable) taken =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
	const struct backend *first = pool->backends;

	for (where->item = 0; where->item < pool->backend_count; where->item++) {
		const struct backend *backend = &pool->backends[where->item];
		const struct quic_id *id = &backend->quic_id;

		if (id->length != first->quic_id.length)
			return fail(
				error,
				"in pool \"%s\", the `quic_id` of %s has %d bytes and that of %s "
				"has %d; give every backend one of the same length",
				pool->name, backend->address, id->length, first->address,
				first->quic_id.length);

		if (id->length && backend_is_srv(backend))
			return fail(error, "`srv` gives many servers, which cannot share a "
					   "`quic_id`; list them one by one");

		/* One server may be listed at an address of each family. */
		if (id->length &&
		    !g_hash_table_add(taken, g_strdup_printf("%s %d", show_quic_id(id).text,
							     address_family(&backend->at.address))))
			return fail(
				error,
				"duplicate `quic_id` %s in pool \"%s\"; give each server its own",
				show_quic_id(id).text, pool->name);
	}
	where->item = 0;
	return true;
}

static bool check_pool(const struct pool *pool, struct location *where, GError **error)
{
	uint64_t points = 0;

	where->key = "tls";
	if (pool->tls && !pool->redis_cluster[0] && pool->health.kind != HEALTH_REDIS)
		return fail(error,
			    "pool \"%s\" has `tls`, which is only for `redis_cluster` and `health: "
			    "redis`; "
			    "remove it, since clients' TLS passes through as it is, and check with "
			    "`health: https`",
			    pool->name);
	where->key = "user";
	if (pool->user && !pool->password_file)
		return fail(error,
			    "pool \"%s\" has the user \"%s\" but no password; add `password_file`",
			    pool->name, pool->user);
	where->key = "backends";
	if (pool->redis_cluster[0])
		return !pool->backend_count ||
		       fail(error, "pool \"%s\" has both `backends` and `redis_cluster`; keep one",
			    pool->name);
	if (!pool->backend_count)
		return fail(
			error,
			"pool \"%s\" is empty; it needs at least one backend, or `redis_cluster`",
			pool->name);
	EACH_OF(backend, pool->backends, pool->backend_count)
		points += ring_member_points(pool->ring, pool->points, backend->weight);
	if (!points)
		return fail(error,
			    "every backend of pool \"%s\" has weight 0; give one a weight above 0",
			    pool->name);
	if (!check_duplicates(pool, where, error) || !check_quic_ids(pool, where, error))
		return false;
	where->key = "points";
	return points <= MAX_RING_POINTS ||
	       fail(error,
		    "the ring of pool \"%s\" needs %" G_GUINT64_FORMAT
		    " points, and the limit is %d; lower `points`%s",
		    pool->name, points, MAX_RING_POINTS,
		    pool->ring == RING_KETAMA ? " or the weights" : "");
}

static bool check_protocols(const struct service *service, GError **error)
{
	bool udp = steer_modes[service->steer].protocols == SERVES_UDP;

	return !(service->protocols & ~steer_modes[service->steer].protocols) ||
	       fail(error,
		    "`steer: %s` cannot serve %s; use `protocol: %s`, and another service for %s",
		    steer_names[service->steer], udp ? "tcp" : "udp", udp ? "udp" : "tcp",
		    udp ? "tcp" : "udp");
}

static bool check_cache_steering(const struct service *service, struct location *where,
				 GError **error)
{
	const char *steer = steer_names[service->steer];

	where->key = "forward";
	if (!forward_modes[service->forward].translates)
		return fail(error, "`steer: %s` cannot use `forward: %s`; use `forward: nat`",
			    steer, forward_names[service->forward]);
	where->key = "listen";
	for (uint32_t i = 0;
	     steer_modes[service->steer].layout == LAYOUT_NODES && i < service->listener_count; i++)
		if (service->listeners[i].first != service->listeners[i].last)
			return fail(
				error,
				"`steer: node` learns the nodes' ports by itself; in place of %s "
				"give one port",
				show_listener(&service->listeners[i]).text);
	where->key = "steer";
	return service->allow.count ||
	       fail(error,
		    "`steer: %s` needs `allow`, because XDP runs before the firewall; name "
		    "the clients, as in `allow: [198.51.100.0/24]`",
		    steer);
}

static bool check_nat_sources(const struct settings *settings, const struct service *service,
			      GError **error)
{
	bool has[2] = { false, false };

	for (uint32_t i = 0; i < settings->nat_source_count; i++)
		has[address_is_ipv6(&settings->nat_sources[i])] = true;
	for (uint32_t i = 0; settings->nat_source_count && i < service->listener_count; i++) {
		bool ipv6 = address_is_ipv6(&service->listeners[i].address);

		if (!has[ipv6])
			return fail(error, "`nat.sources` has no IPv%d address for %s; add one",
				    ipv6 ? 6 : 4, show_listener(&service->listeners[i]).text);
	}
	return true;
}

static bool check_proxy_protocol(const struct service *service, GError **error)
{
	if (!forward_modes[service->forward].translates)
		return fail(error,
			    "`proxy_protocol` needs `forward: nat`. Under `%s` backends see the "
			    "client's address "
			    "already, so remove it",
			    forward_names[service->forward]);
	if (!service->listener_count || !(service->protocols & SERVES_TCP))
		return fail(error, "`proxy_protocol` needs a `listen` with `protocol: tcp`; for "
				   "UDP, use `forward: dnat` in its place");
	return !steer_modes[service->steer].for_caches ||
	       fail(error,
		    "`steer: %s` is for Redis, which reads no PROXY header; in place of "
		    "`proxy_protocol`, use `forward: dnat`",
		    steer_names[service->steer]);
}

static bool check_service(const struct config *config, const struct service *service,
			  struct location *where, GError **error)
{
	if (!check_publish(service, &where->key, error))
		return false;
	where->key = "udp_replies";
	if (service->udp_replies &&
	    (!forward_modes[service->forward].translates || !(service->protocols & SERVES_UDP)))
		return fail(error, "`udp_replies: 1` needs `forward: nat` and `protocol: udp`; set "
				   "those, or remove it");
	if (service->udp_replies && steer_modes[service->steer].reads_connection_id)
		return fail(error, "`udp_replies: 1` would end each QUIC connection at its first "
				   "answer; remove it");
	where->key = "protocol";
	if (!check_protocols(service, error))
		return false;
	where->key = "proxy_protocol";
	if (service->proxy_protocol && !check_proxy_protocol(service, error))
		return false;
	where->key = "gue_port";
	if (service->gue_port != GUE_DEFAULT_PORT && service->forward != FORWARD_GUE)
		return fail(error, "`gue_port: %u` needs `forward: gue`; set that, or remove it",
			    service->gue_port);
	where->key = "steer";
	if (steer_modes[service->steer].by_load && !forward_modes[service->forward].translates)
		return fail(error,
			    "`steer: %s` counts connections, and `forward: %s` does not see them "
			    "end; use `forward: nat` or `dnat`, or `steer: flow`",
			    steer_names[service->steer], forward_names[service->forward]);
	if (steer_modes[service->steer].for_caches && !check_cache_steering(service, where, error))
		return false;
	where->key = "listen";
	if (forward_modes[service->forward].translates &&
	    !forward_modes[service->forward].keeps_client &&
	    !check_nat_sources(config->settings, service, error))
		return false;
	where->key = "pool";
	return config_pool(config, service->pool, error);
}

static bool overlap(const struct listener *a, const struct listener *b)
{
	return address_equal(&a->address, &b->address) && a->protocol == b->protocol &&
	       a->first <= b->last && b->first <= a->last;
}

static bool claim_listeners(struct config *config, struct location *where, GError **error)
{
	config->claims = g_array_new(false, false, sizeof(struct claim));
	for (guint i = 0; i < config->services->len; i++) {
		const struct service *service = config->services->pdata[i];

		for (uint32_t j = 0; j < service->listener_count; j++)
			g_array_append_vals(config->claims,
					    &(struct claim){ service->listeners[j], i }, 1);
	}
	g_array_sort(config->claims, listener_compare);
	for (guint i = 1; i < config->claims->len; i++) {
		const struct claim *a = &g_array_index(config->claims, struct claim, i - 1);
		const struct claim *early = a->service <= a[1].service ? a : a + 1;
		const struct claim *late = early == a ? a + 1 : a;

		if (!overlap(&early->listener, &late->listener))
			continue;
		*where = (struct location){ "services", late->service, "listen" };
		return fail(error,
			    "duplicate listener: %s %s overlaps %s of service \"%s\"; change the "
			    "address or the port",
			    late->listener.protocol == IPPROTO_TCP ? "tcp" : "udp",
			    show_listener(&late->listener).text,
			    show_listener(&early->listener).text,
			    ((struct service *)config->services->pdata[early->service])->name);
	}
	return true;
}

/* For bsearch(). Listeners never overlap each other, so any that overlaps the key is a match. */
static int compare_ranges(const void *ports, const void *claim)
{
	return overlap(ports, claim) ? 0 : listener_compare(ports, claim);
}

static int compare_addresses(const void *address, const void *claim)
{
	return address_compare(address, &((const struct claim *)claim)->listener.address);
}

static const struct claim *find_claim(const struct config *config, const void *key,
				      GCompareFunc compare)
{
	if (!config->claims->len)
		return nullptr;
	return bsearch(key, config->claims->data, config->claims->len, sizeof(struct claim),
		       compare);
}

const struct service *config_claimant(const struct config *config, const struct listener *ports)
{
	const struct claim *claim = find_claim(config, ports, compare_ranges);

	return claim ? config->services->pdata[claim->service] : nullptr;
}

bool config_has_vip(const struct config *config, const struct address *address)
{
	return find_claim(config, address, compare_addresses);
}

static bool check_settings(const struct config *config, struct location *where, GError **error)
{
	const struct endpoint *metrics = &config->settings->metrics;
	const struct service *service =
		config_claimant(config, &(struct listener){ metrics->address, metrics->port,
							    metrics->port, IPPROTO_TCP });
	uint32_t table = config->settings->announce_table;

	*where = (struct location){ "services", .key = "listen" };
	if (config->claims->len && !config->settings->interfaces[0]) {
		where->index = g_array_index(config->claims, struct claim, 0).service;
		return fail(error, "the config needs `interfaces` for its listeners; add it, as in "
				   "`interfaces: [eth0]`");
	}
	*where = (struct location){ "metrics" };
	if (service)
		return fail(error, "metrics: service \"%s\" already takes %s; choose another port",
			    service->name, show_endpoint(metrics).text);
	*where = (struct location){ "announce", .key = "table" };
	return table < RT_TABLE_DEFAULT || table > RT_TABLE_LOCAL ||
	       fail(error,
		    "table: %u is one of the kernel's own routing tables (253 to 255); "
		    "choose an unused one, such as 100",
		    table);
}

/* The kernel's maps know a pool or a service only by name_hash(). `seen` has the names by that. */
static bool check_distinct(GHashTable *seen, const char *what, char *name, GError **error)
{
	void *hash = GSIZE_TO_POINTER(name_hash(name));
	const char *other = g_hash_table_lookup(seen, hash);

	g_hash_table_insert(seen, hash, name);
	if (other && !strcmp(other, name))
		return fail(error, "duplicate %s name \"%s\"; rename one", what, name);
	return !other ||
	       fail(error, "the %s names \"%s\" and \"%s\" have the same 64-bit hash; rename one",
		    what, other, name);
}

static bool check_pools(struct config *config, struct location *where, GError **error)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(nullptr, nullptr);

	for (guint i = 0; i < config->pools->len; i++) {
		struct pool *pool = config->pools->pdata[i];

		*where = (struct location){ "pools", i, "name" };
		g_hash_table_insert(config->pools_by_name, pool->name, pool);
		if (!check_distinct(seen, "pool", pool->name, error) ||
		    (!pool->checked && !check_pool(pool, where, error)))
			return false;
		pool->checked = true;
	}
	return true;
}

static bool check_services(struct config *config, struct location *where, GError **error)
{
	g_autoptr(GHashTable) paths =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
	g_autoptr(GHashTable) seen = g_hash_table_new(nullptr, nullptr);

	for (guint i = 0; i < config->services->len; i++) {
		struct service *service = config->services->pdata[i];

		*where = (struct location){ "services", i, "publish" };
		if (service->publish &&
		    !g_hash_table_add(paths, g_canonicalize_filename(service->publish, "/")))
			return fail(error, "duplicate path %s; give each service its own file",
				    service->publish);
		where->key = "name";
		g_hash_table_insert(config->services_by_name, service->name, service);
		if (!check_distinct(seen, "service", service->name, error))
			return false;
		if (!check_service(config, service, where, error))
			return fail_within(error, "service \"%s\": ", service->name);
	}
	return true;
}

/* The indexes of the services of each pool, or of one, by the pool's name. */
static GHashTable *group_services(const struct config *config, const char *only)
{
	GHashTable *groups = g_hash_table_new_full(g_str_hash, g_str_equal, nullptr,
						   (GDestroyNotify)g_array_unref);

	for (guint i = 0; i < config->services->len; i++) {
		char *pool = ((struct service *)config->services->pdata[i])->pool;

		if (only && strcmp(pool, only) != 0)
			continue;

		GArray *group = g_hash_table_lookup(groups, pool);

		if (!group)
			g_hash_table_insert(groups, pool,
					    group = g_array_new(false, false, sizeof(i)));
		g_array_append_val(group, i);
	}
	return groups;
}

static bool add_up(struct config *config, GError **error)
{
	GBytes *settings = config->settings->text;
	uint64_t parts = 0;

	EACH_POOL(pool, config) {
		parts += pool->digest;
		config->backend_count += pool->backend_count;
	}
	EACH_SERVICE(service, config)
		parts += service->digest;
	config->digest = XXH3_64bits_withSeed(g_bytes_get_data(settings, nullptr),
					      g_bytes_get_size(settings), parts);
	if (config->backend_count > MAX_BACKENDS || config->pools->len > MAX_POOLS)
		return fail(error, "the limits are %d backends and %d pools; remove one first",
			    MAX_BACKENDS, MAX_POOLS);
	return config_print_size(config) <= MAX_CONFIG_BYTES ||
	       fail(error,
		    "written out, the config is over the limit of %d MiB; shorten its names "
		    "and labels",
		    MAX_CONFIG_BYTES >> 20);
}

bool config_validate(struct config *config, struct location *where, GError **error)
{
	if (!check_pools(config, where, error) || !check_services(config, where, error) ||
	    !claim_listeners(config, where, error) || !check_settings(config, where, error))
		return false;

	g_autoptr(GHashTable) groups = group_services(config, nullptr);

	EACH_POOL(pool, config)
		if (!validate_uses(config, pool, g_hash_table_lookup(groups, pool->name),
				   &config->points, where, error))
			return false;
	*where = (struct location){ "pools" };
	return add_up(config, error);
}

bool config_validate_edit(struct config *config, const struct config *before, const char *name,
			  GError **error)
{
	g_autoptr(GHashTable) groups = group_services(config, name);
	const GArray *services = g_hash_table_lookup(groups, name);
	const struct pool *pool = config_pool(config, name, nullptr);
	struct location where;
	uint64_t freed = 0;

	validate_uses(before, config_pool(before, name, nullptr), services, &freed, &where,
		      nullptr);
	config->points -= freed;
	return check_pool(pool, &where, error) &&
	       validate_uses(config, pool, services, &config->points, &where, error) &&
	       add_up(config, error);
}
