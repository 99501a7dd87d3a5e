#include "controller/change/preflight.h"

#include "base/tls.h"
#include "net/ports.h"
#include "redis/credentials.h"

static bool pool_has_local_backend(const struct network *network, const struct pool *pool)
{
	for (uint32_t i = 0; i < pool->backend_count; i++)
		if (network_is_local(network, &pool->backends[i].at.address))
			return true;
	return false;
}

static bool is_new_on_host(const struct network *network, const struct snapshot *live,
			   const struct listener *listener)
{
	const struct listener_state *old = snapshot_overlap(live, listener, nullptr);

	return network_is_local(network, &listener->address) &&
	       (!old || old->at.first > listener->first || old->at.last < listener->last);
}

/* The host's own sockets on the VIP are no conflict under direct return, or if the host is itself a
 * backend. */
static bool check_ports(const struct network *network, const struct host_ports *host,
			const struct config *config, const struct service *service,
			const struct listener *listener, GError **error)
{
	g_autoptr(GArray) no_sockets = g_array_new(false, false, sizeof(struct host_socket));
	struct host_ports ports = *host;

	if (!forward_modes[service->forward].translates ||
	    pool_has_local_backend(network, config_pool(config, service->pool, nullptr)))
		ports.sockets = no_sockets;
	if (ports_check(&ports, listener->protocol, &listener->address, listener->first,
			listener->last, error))
		return true;
	return fail_within(error, "service \"%s\": ", service->name);
}

static bool check_listeners(const struct network *network, const struct snapshot *live,
			    const struct config *config, GError **error)
{
	g_autoptr(host_ports) ports = nullptr;

	EACH_SERVICE(service, config) {
		EACH_OF(listener, service->listeners, service->listener_count) {
			if (!is_new_on_host(network, live, listener))
				continue;
			if ((!ports && !(ports = ports_read(error))) ||
			    !check_ports(network, ports, config, service, listener, error))
				return false;
		}
	}
	return true;
}

static bool can_load(const struct tls_files *files, GError **error)
{
	g_autoptr(TlsContext) context = tls_context_new(files, TLS_CLIENT);

	return tls_context_load(context, error);
}

static bool check_files(const struct config *config, GError **error)
{
	EACH_POOL(pool, config) {
		g_autofree char *password =
			pool->password_file ? password_read(pool->password_file, error) : nullptr;

		if ((pool->password_file && !password) ||
		    (pool->tls && !can_load(&pool->tls_files, error)) ||
		    (pool->health.ca && !can_load(&(struct tls_files){ pool->health.ca }, error)))
			return fail_within(error, "pool \"%s\": ", pool->name);
	}
	return true;
}

bool preflight(const struct network *network, const struct snapshot *live,
	       const struct config *config, GError **error)
{
	return check_listeners(network, live, config, error) && check_files(config, error);
}
