/* Whether a pool suits the services that use it. Services with the same `require` share one pass
 * over the backends, so the work does not grow with services times backends. */
#include <netinet/in.h>

#include "config/validate.h"

enum layout { ONE_RING = 1, RING_PER_FAMILY = 2 };

/* The backends that one `require` selects. Arrays of two are for IPv4 and IPv6. */
struct selection {
	uint32_t count;
	uint64_t points;
	const struct backend *any[2], *weighted[2];
	const struct backend *ported[2]; /* with different ports */
	GPtrArray *on_vips;		 /* whose address is a VIP, or nullptr */
	unsigned counted;		 /* layouts whose points are in the total */
	bool has_quic_ids;
	const struct backend *limited; /* by `max_connections` */
};

struct pool_uses {
	const struct config *config;
	const struct pool *pool;
	GHashTable *selections;		/* by `require` */
	GHashTable *labelled;		/* the backends with each label, once needed */
	const struct backend *loopback; /* one of them, if there is any */
};

static void select_backend(const struct pool_uses *uses, struct selection *selection,
			   const struct backend *backend)
{
	bool ipv6 = address_is_ipv6(&backend->at.address);

	selection->count++;
	selection->points +=
		ring_member_points(uses->pool->ring, uses->pool->points, backend->weight);
	if (!backend->query)
		selection->any[ipv6] = backend;
	selection->has_quic_ids = backend->quic_id.length;
	if (backend->max_connections)
		selection->limited = backend;
	if (backend->weight)
		selection->weighted[ipv6] = backend;
	if (backend->weight && backend->query)
		selection->weighted[!ipv6] = backend; /* a name may have either family */
	if (backend->at.port && !selection->ported[0])
		selection->ported[0] = backend;
	else if (backend->at.port && backend->at.port != selection->ported[0]->at.port)
		selection->ported[1] = backend;
	if (config_has_vip(uses->config, &backend->at.address)) {
		if (!selection->on_vips)
			selection->on_vips = g_ptr_array_new();
		g_ptr_array_add(selection->on_vips, (void *)backend);
	}
}

static GHashTable *index_labels(const struct pool *pool)
{
	GHashTable *labelled = g_hash_table_new_full(g_str_hash, g_str_equal, nullptr,
						     (GDestroyNotify)g_ptr_array_unref);

	for (uint32_t i = 0; i < pool->backend_count; i++) {
		for (char **label = pool->backends[i].labels; *label; label++) {
			GPtrArray *backends = g_hash_table_lookup(labelled, *label);

			if (!backends)
				g_hash_table_insert(labelled, *label, backends = g_ptr_array_new());
			g_ptr_array_add(backends, &pool->backends[i]);
		}
	}
	return labelled;
}

static void select_labelled(struct pool_uses *uses, struct selection *selection, char **require)
{
	const GPtrArray *fewest = nullptr;

	if (!uses->labelled)
		uses->labelled = index_labels(uses->pool);
	for (char **label = require; *label; label++) {
		const GPtrArray *backends = g_hash_table_lookup(uses->labelled, *label);

		if (!backends)
			return;
		if (!fewest || backends->len < fewest->len)
			fewest = backends;
	}
	for (guint i = 0; fewest && i < fewest->len; i++)
		if (backend_has_labels(fewest->pdata[i], require))
			select_backend(uses, selection, fewest->pdata[i]);
}

static struct selection *select_backends(struct pool_uses *uses, char **require)
{
	struct selection *selection = g_hash_table_lookup(uses->selections, require);

	if (selection)
		return selection;
	selection = g_new0(struct selection, 1);
	g_hash_table_insert(uses->selections, require, selection);
	if (require[0])
		select_labelled(uses, selection, require);
	for (uint32_t i = 0; !require[0] && i < uses->pool->backend_count; i++)
		select_backend(uses, selection, &uses->pool->backends[i]);
	return selection;
}

static bool check_ports(const struct service *service, const struct selection *selection,
			GError **error)
{
	for (uint32_t i = 0; i < service->listener_count * 2; i++) {
		const struct listener *listener = &service->listeners[i / 2];
		const struct backend *backend = selection->ported[i % 2];

		if (backend &&
		    (backend->at.port != listener->first || backend->at.port != listener->last))
			return fail(error,
				    "`forward: %s` cannot change the port from %s to that of "
				    "backend %s; remove the backend's port, or use `forward: nat`",
				    forward_names[service->forward], show_listener(listener).text,
				    backend->address);
	}
	return true;
}

static bool check_families(const struct service *service, const struct selection *selection,
			   GError **error)
{
	bool listens[2] = { false, false };

	for (uint32_t i = 0; i < service->listener_count; i++) {
		bool ipv6 = address_is_ipv6(&service->listeners[i].address);

		listens[ipv6] = true;
		if (!selection->weighted[ipv6])
			return fail(error,
				    "`forward: nat` cannot cross address families, and %s has no "
				    "IPv%d backend with a weight above 0; add one, or use "
				    "`forward: ipip`",
				    show_listener(&service->listeners[i]).text, ipv6 ? 6 : 4);
	}
	for (int ipv6 = 0; ipv6 < 2; ipv6++)
		if (selection->any[ipv6] && !listens[ipv6])
			return fail(error,
				    "`forward: nat` cannot cross address families to backend %s; "
				    "listen on an IPv%d address too, or use `forward: ipip`",
				    selection->any[ipv6]->address, ipv6 ? 6 : 4);
	return true;
}

static bool check_loop(const struct config *config, const struct service *service,
		       const struct backend *backend, GError **error)
{
	for (uint32_t i = 0; i < service->listener_count; i++) {
		struct listener ports = service->listeners[i];

		ports.address = backend->at.address;
		if (backend->at.port)
			ports.first = ports.last = backend->at.port;

		const struct service *claimant = config_claimant(config, &ports);

		if (claimant)
			return fail(error,
				    "backend %s is where service \"%s\" listens, so packets would "
				    "loop; give the backend its own address or port",
				    backend->address, claimant->name);
	}
	return true;
}

static bool check_cluster(const struct service *service, struct location *where, GError **error)
{
	where->key = "publish";
	if (service->publish)
		return fail(
			error,
			"pool \"%s\" follows a Redis cluster, which has no ring to publish; use "
			"a pool with `backends`",
			service->pool);
	where->key = "steer";
	if (!steer_modes[service->steer].for_redis)
		return fail(
			error,
			"pool \"%s\" follows a Redis cluster, which `steer: %s` cannot use; use "
			"`steer: slot` or `steer: node`, or a pool with `backends`",
			service->pool, steer_names[service->steer]);
	where->key = "require";
	return !service->require[0] ||
	       fail(error, "the nodes of a Redis cluster have no label \"%s\"; remove `require`",
		    service->require[0]);
}

static bool check_members(const struct service *service, const struct selection *selection,
			  struct location *where, GError **error)
{
	where->key = "require";
	if (!selection->points) {
		g_autofree char *labels = g_strjoinv(", ", service->require);

		return fail(error,
			    "no backend of pool \"%s\" has the labels [%s]%s; label one, or change "
			    "`require`",
			    service->pool, labels, selection->count ? " and a weight above 0" : "");
	}
	where->key = "steer";
	if (steer_modes[service->steer].layout == LAYOUT_NODES)
		return fail(error,
			    "`steer: node` needs a cluster to follow; give pool \"%s\" "
			    "`redis_cluster` in place of `backends`",
			    service->pool);
	if (steer_modes[service->steer].reads_connection_id && !selection->has_quic_ids &&
	    !forward_modes[service->forward].translates)
		return fail(
			error,
			"with `forward: %s`, `steer: quic` needs a `quic_id` on each backend of "
			"pool \"%s\"; add them, or use `forward: nat` if the servers have no IDs",
			forward_names[service->forward], service->pool);
	if (steer_modes[service->steer].layout == LAYOUT_SLOTS &&
	    selection->count > MAX_SLOT_BACKENDS)
		return fail(error,
			    "pool \"%s\" has %u backends, and the limit for `steer: %s` is %d; "
			    "split the pool",
			    service->pool, selection->count, steer_names[service->steer],
			    MAX_SLOT_BACKENDS);
	where->key = "listen";
	if (!service->listener_count)
		return true;
	return forward_modes[service->forward].translates
		       ? check_families(service, selection, error)
		       : check_ports(service, selection, error);
}

static bool fail_loopback(const struct backend *backend, GError **error)
{
	return fail(error,
		    "backend %s is a loopback address, which XDP never sees; use the host's own "
		    "address, or `publish` in place of `listen`",
		    backend->address);
}

bool validate_found(const struct config *config, const struct service *service,
		    const struct backend *backend, GError **error)
{
	struct selection one = { .ported = { backend->at.port ? backend : nullptr } };

	if (service->listener_count && address_is_loopback(&backend->at.address))
		return fail_loopback(backend, error);
	return (forward_modes[service->forward].translates || check_ports(service, &one, error)) &&
	       check_loop(config, service, backend, error);
}

static bool refuse_loopback(const struct pool_uses *uses, const struct backend *backend,
			    struct location *where, GError **error)
{
	*where = (struct location){ "pools", 0, "backends", backend - uses->pool->backends };
	g_ptr_array_find(uses->config->pools, uses->pool, &where->index);
	return fail_loopback(backend, error);
}

static bool check_limits(const struct service *service, const struct selection *selection,
			 struct location *where, GError **error)
{
	if (!selection->limited)
		return true;
	where->key = "pool";
	if (!service->listener_count)
		return fail(error,
			    "backend %s has `max_connections`, and a ring that is only published "
			    "counts none; remove it, and set the limit in the program that reads "
			    "the ring",
			    selection->limited->address);
	if (!forward_modes[service->forward].translates)
		return fail(error,
			    "backend %s has `max_connections`, and `forward: %s` does not see "
			    "connections end; use `forward: nat` or `dnat`, or remove the limit",
			    selection->limited->address, forward_names[service->forward]);
	if (steer_modes[service->steer].reads_connection_id)
		return fail(error,
			    "backend %s has `max_connections`, and under `steer: %s` one "
			    "connection can be many flows; remove the limit",
			    selection->limited->address, steer_names[service->steer]);
	return steer_modes[service->steer].layout == LAYOUT_POINTS ||
	       fail(error,
		    "backend %s has `max_connections`, and under `steer: %s` no other backend has "
		    "its keys; remove the limit",
		    selection->limited->address, steer_names[service->steer]);
}

static bool check_use(struct pool_uses *uses, const struct service *service, uint64_t *points,
		      struct location *where, GError **error)
{
	if (uses->pool->redis_cluster[0])
		return check_cluster(service, where, error);

	struct selection *selection = select_backends(uses, service->require);
	bool split = forward_modes[service->forward].translates && selection->any[0] &&
		     selection->any[1];
	unsigned layouts = (service->publish ? ONE_RING : 0) | (!service->listener_count ? 0
								: split ? RING_PER_FAMILY
									: ONE_RING);

	if (service->listener_count && uses->loopback)
		return refuse_loopback(uses, uses->loopback, where, error);
	if (!check_limits(service, selection, where, error) ||
	    !check_members(service, selection, where, error))
		return false;
	for (guint i = 0; selection->on_vips && i < selection->on_vips->len; i++)
		if (!check_loop(uses->config, service, selection->on_vips->pdata[i], error))
			return false;
	if (steer_modes[service->steer].layout == LAYOUT_POINTS && layouts & ~selection->counted) {
		*points += selection->points * __builtin_popcount(layouts & ~selection->counted);
		selection->counted |= layouts;
	}
	where->key = "pool";
	return *points <= MAX_TOTAL_POINTS ||
	       fail(error,
		    "with pool \"%s\", the rings pass the limit of %d points in all; lower "
		    "`points`",
		    service->pool, MAX_TOTAL_POINTS);
}

static guint hash_labels(const void *labels)
{
	guint hash = 0;

	for (char *const *label = labels; *label; label++)
		hash = hash * 1000003 + g_str_hash(*label);
	return hash;
}

static void free_selection(void *memory)
{
	struct selection *selection = memory;

	g_clear_pointer(&selection->on_vips, g_ptr_array_unref);
	g_free(selection);
}

bool validate_uses(const struct config *config, const struct pool *pool, const GArray *services,
		   uint64_t *points, struct location *where, GError **error)
{
	g_autoptr(GHashTable) selections = g_hash_table_new_full(
		hash_labels, (GEqualFunc)g_strv_equal, nullptr, free_selection);
	struct pool_uses uses = { config, pool, selections };
	bool good = true;

	EACH_OF(backend, pool->backends, pool->backend_count)
		if (address_is_loopback(&backend->at.address))
			uses.loopback = backend;
	for (guint i = 0; good && services && i < services->len; i++) {
		*where = (struct location){ "services", g_array_index(services, guint, i) };

		const struct service *service = config->services->pdata[where->index];

		good = check_use(&uses, service, points, where, error);
		if (!good)
			g_prefix_error(error, "service \"%s\": ", service->name);
	}
	g_clear_pointer(&uses.labelled, g_hash_table_unref);
	return good;
}
