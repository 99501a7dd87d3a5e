#include "controller/change/preflight.h"

#include "base/json.h"
#include "dataplane/interfaces.h"
#include "redis/credentials.h"

static bool pool_has_local_backend(const struct controller *controller, const struct pool *pool)
{
	for (uint32_t i = 0; i < pool->backend_count; i++)
		if (network_is_local(controller->network, &pool->backends[i].at.address))
			return true;
	return false;
}

static bool is_new_on_host(const struct controller *controller, const struct listener *listener)
{
	const struct listener_state *old = snapshot_overlap(controller->snapshot, listener, NULL);

	return network_is_local(controller->network, &listener->address) &&
	       (!old || old->at.first > listener->first || old->at.last < listener->last);
}

/* A host that holds a direct-return VIP may listen there too, as may one that is itself a backend.
 */
static bool check_ports(const struct controller *controller, const struct config *config,
			const struct service *service, const struct listener *listener,
			GError **error)
{
	g_autoptr(GArray) no_sockets = g_array_new(false, false, sizeof(struct host_socket));
	struct host_ports ports = *controller->host_ports;

	if (service->forward != FORWARD_NAT ||
	    pool_has_local_backend(controller, config_pool(config, service->pool, NULL)))
		ports.sockets = no_sockets;
	if (ports_check(&ports, listener->protocol, &listener->address, listener->first,
			listener->last, error))
		return true;
	g_prefix_error(error, "service \"%s\": ", service->name);
	return false;
}

static bool read_ports(struct controller *controller, GError **error)
{
	struct host_ports *ports = ports_read(error);

	if (ports && controller->host_ports)
		ports_free(controller->host_ports);
	if (ports)
		controller->host_ports = ports;
	return ports;
}

static bool check_listeners(struct controller *controller, const struct config *config,
			    GError **error)
{
	bool fresh = false;

	for (guint i = 0; i < config->services->len; i++) {
		const struct service *service = config->services->pdata[i];

		for (const struct listener *listener = service->listeners;
		     listener < service->listeners + service->listener_count; listener++) {
			bool on_host = is_new_on_host(controller, listener);

			if (!fresh && (on_host || service->forward == FORWARD_NAT) &&
			    !(fresh = read_ports(controller, error)))
				return false;
			if (on_host && !check_ports(controller, config, service, listener, error))
				return false;
		}
	}
	return true;
}

static bool check_passwords(const struct config *config, GError **error)
{
	for (guint i = 0; i < config->pools->len; i++) {
		const struct pool *pool = config->pools->pdata[i];
		g_autofree char *password =
			pool->password_file ? password_read(pool->password_file, error) : NULL;

		if (pool->password_file && !password) {
			g_prefix_error(error, "pool \"%s\": ", pool->name);
			return false;
		}
	}
	return true;
}

bool preflight(struct controller *controller, const struct config *config, GError **error)
{
	if (controller->swaps && config == controller->intent->config)
		return true;
	return interfaces_check(controller, config, error) &&
	       check_listeners(controller, config, error) && check_passwords(config, error);
}

/* Under NAT a flow has an entry, whichever hash chose its backend. */
static bool keeps_flows(const struct listener_state *old, const struct service *service)
{
	if ((old->forward == FORWARD_NAT) != (service->forward == FORWARD_NAT))
		return false;
	return old->steer == service->steer ||
	       (service->forward == FORWARD_NAT && old->steer <= STEER_CLIENT &&
		service->steer <= STEER_CLIENT);
}

static void find_service_breaks(const struct controller *controller, const struct service *service,
				json_t *result)
{
	static const char *const forwards[] = { FORWARD_NAMES }, *const steers[] = { STEER_NAMES };

	for (const struct listener *listener = service->listeners;
	     listener < service->listeners + service->listener_count; listener++) {
		for (const struct listener_state *old = NULL;
		     (old = snapshot_overlap(controller->snapshot, listener, old));) {
			bool by_forward =
				(old->forward == FORWARD_NAT) != (service->forward == FORWARD_NAT);

			if (keeps_flows(old, service) && old->transition->arc_states &&
			    !service_flow_timeout(service, listener->protocol)) {
				json_add_line(
					result, "breaks",
					"service \"%s\": `flow_timeout: 0` breaks the connections "
					"that an earlier change left on their old backends",
					service->name);
				return;
			}
			if (keeps_flows(old, service))
				continue;
			json_add_line(result, "breaks",
				      "service \"%s\": changing `%s` from %s to %s breaks its open "
				      "connections",
				      service->name, by_forward ? "forward" : "steer",
				      by_forward ? forwards[old->forward] : steers[old->steer],
				      by_forward ? forwards[service->forward]
						 : steers[service->steer]);
			return;
		}
	}
}

void find_breaks(const struct controller *controller, const struct config *config, json_t *result)
{
	for (guint i = 0; i < config->services->len; i++)
		find_service_breaks(controller, config->services->pdata[i], result);
}
