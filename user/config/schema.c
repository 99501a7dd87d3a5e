#include "config/schema.h"

#include "slot.h"

enum { SECOND = 1000, HOUR = 3600 * SECOND, DAY = 24 * HOUR };

static const struct type pools_type, services_type, backends_type, points_type;

#define AT(field) offsetof(struct health, field)
static const struct key health_keys[] = {
	{ "tcp", &probe_type, .preset = HEALTH_TCP },
	{ "http", &probe_type, .preset = HEALTH_HTTP },
	{ "https", &probe_type, .preset = HEALTH_HTTPS },
	{ "dns", &probe_type, .preset = HEALTH_DNS },
	{ "redis", &probe_type, .preset = HEALTH_REDIS },
	{ "udp", &probe_type, .preset = HEALTH_UDP },
	{ "command", &probe_text_type, AT(command), .most = 16384, .preset = HEALTH_COMMAND },
	{ "type", &probe_kind_type },
	{ "path", &probe_type },
	{ "host", &probe_host_type, AT(host) },
	{ "ca", &path_type, AT(ca) },
	{ "status", &probe_status_type },
	{ "body", &probe_text_type, AT(body), .most = 1024 },
	{ "send", &probe_text_type, AT(send), .most = MAX_PROBE_DATAGRAM },
	{ "port", &number_type, AT(port), 1, UINT16_MAX },
	{ "interval", &duration_type, AT(interval), 10, HOUR, 2L * SECOND },
	{ "timeout", &duration_type, AT(timeout), 10, HOUR, SECOND },
	{ "rise", &number_type, AT(rise), 1, 1000, 2 },
	{ "fall", &number_type, AT(fall), 1, 1000, 3 },
	{ 0 },
};
static const struct shape health_shape = { "a health check", health_keys };
#undef AT

#define AT(field) offsetof(struct backend, field)
static const struct key backend_keys[] = {
	{ "address", &backend_address_type, AT(address) },
	{ "srv", &srv_type, AT(address) },
	{ "name", &name_type, AT(name) },
	{ "weight", &number_type, AT(weight), 0, MAX_WEIGHT, 1, .always = true },
	{ "labels", &labels_type, AT(labels), .most = MAX_LABELS },
	{ "backup", &flag_type, AT(backup) },
	{ "quic_id", &quic_id_type, AT(quic_id) },
	{ "max_connections", &number_type, AT(max_connections), 1, MAX_FLOWS },
	{ 0 },
};
const struct shape backend_shape = { "a backend", backend_keys };
#undef AT

#define AT(field) offsetof(struct pool, field)
static const struct key tls_keys[] = {
	{ "ca", &path_type, AT(tls_files.ca) },
	{ "cert", &path_type, AT(tls_files.cert) },
	{ "key", &path_type, AT(tls_files.key) },
	{ 0 },
};
static const struct shape tls_shape = { "`tls`", tls_keys };

static const struct key pool_keys[] = {
	{ "name", &name_type, AT(name), .example = "web" },
	{ "ring", &choice_type, AT(ring), .words = ring_names },
	{ "points", &points_type, AT(points), 1, UINT16_MAX },
	{ "health", &health_type, AT(health), .shape = &health_shape },
	{ "all_down", &choice_type, AT(all_down), .words = all_down_names },
	{ "on_down", &choice_type, AT(on_down), .words = on_down_names },
	{ "slow_start", &duration_type, AT(slow_start), 0, DAY },
	{ "redis_cluster", &seeds_type, AT(redis_cluster), .most = MAX_SEEDS },
	{ "user", &name_type, AT(user) },
	{ "password_file", &path_type, AT(password_file) },
	{ "tls", &tls_type, .shape = &tls_shape },
	{ "backends", &backends_type, .shape = &backend_shape },
	{ 0 },
};
const struct shape pool_shape = { "a pool", pool_keys };
#undef AT

#define AT(field) offsetof(struct service, field)
static const struct key service_keys[] = {
	{ "name", &name_type, AT(name), .example = "www" },
	{ "listen", &listen_type },
	{ "publish", &path_type, AT(publish) },
	{ "protocol", &protocol_type, .words = (const char *const[]){ "tcp", "udp", nullptr } },
	{ "pool", &name_type, AT(pool), .example = "web" },
	{ "require", &labels_type, AT(require), .most = MAX_LABELS },
	{ "forward", &choice_type, AT(forward), .words = forward_names, .always = true },
	{ "steer", &choice_type, AT(steer), .words = steer_names },
	{ "flow_timeout", &duration_type, AT(flow_timeout), 0, 7L * DAY, TIMEOUT_DEFAULT },
	{ "allow", &allow_type, AT(allow), .most = MAX_ALLOWED },
	{ "deny", &deny_type, AT(deny), .most = MAX_DENIED },
	{ "rate_limit", &number_type, AT(rate_limit), 1, MAX_RATE_LIMIT },
	{ "udp_replies", &number_type, AT(udp_replies), 0, 1 },
	{ "proxy_protocol", &flag_type, AT(proxy_protocol) },
	{ "gue_port", &number_type, AT(gue_port), 1, UINT16_MAX, GUE_DEFAULT_PORT },
	{ 0 },
};
const struct shape service_shape = { "a service", service_keys };
#undef AT

#define AT(field) offsetof(struct settings, field)
static const struct key nat_keys[] = {
	{ "flows", &number_type, AT(nat_flows), 1, MAX_FLOWS, 1 << 20 },
	{ "sources", &sources_type, .most = MAX_NAT_SOURCES },
	{ "ports", &nat_ports_type, .least = 1024, .most = UINT16_MAX },
	{ 0 },
};
static const struct shape nat_shape = { "`nat`", nat_keys };

static const struct key announce_keys[] = {
	{ "table", &number_type, AT(announce_table), 1, UINT32_MAX, .example = "100" },
	{ 0 },
};
static const struct shape announce_shape = { "`announce`", announce_keys };

static const struct key config_keys[] = {
	{ "interfaces", &interfaces_type, AT(interfaces), .most = MAX_INTERFACES },
	{ "xdp", &choice_type, AT(xdp), .words = xdp_names },
	{ "metrics", &metrics_type, AT(metrics) },
	{ "tracked_flows", &number_type, AT(tracked_flows), 1, MAX_FLOWS, 1 << 18 },
	{ "nat", &map_type, .shape = &nat_shape },
	{ "announce", &map_type, .shape = &announce_shape },
	{ "pools", &pools_type, .most = MAX_POOLS, .shape = &pool_shape,
	  .example = "[{name: web, backends: [192.0.2.11]}]" },
	{ "services", &services_type, .most = MAX_SERVICES, .shape = &service_shape,
	  .example = "[{name: www, listen: 203.0.113.1:80, pool: web}]" },
	{ 0 },
};
const struct shape config_shape = { "the config", config_keys };
#undef AT

static uint32_t default_points(const struct pool *pool)
{
	return pool->ring == RING_KETAMA ? KETAMA_POINTS : BALANCED_POINTS;
}

static bool print_points(GString *out, const struct key *key, const void *object)
{
	const struct pool *pool = object;

	return pool->points != default_points(pool) && number_type.print(out, key, object);
}

static bool read_backend(struct reader *reader, const struct node *node, struct backend *backend)
{
	shape_preset(&backend_shape, backend);
	reader->at = node;
	reader->key = "backends";
	if (++reader->backends > MAX_BACKENDS)
		return fail(reader->error,
			    "the pools hold more than %d backends, which is the limit; split the "
			    "config between instances",
			    MAX_BACKENDS);
	if (node->kind == NODE_TEXT)
		return backend_set_address(backend, node->text, reader->error);
	if (!shape_read(reader, &backend_shape, node, backend))
		return false;
	if (backend->name && backend_is_srv(backend))
		return fail(reader->error,
			    "`srv` gives many backends, which cannot share `name`; remove that");
	return backend->address ||
	       fail(reader->error,
		    "a backend needs `address` or `srv`; add one, as in `address: 192.0.2.11`");
}

static bool read_backends(struct reader *reader, const struct key *key, const struct node *node,
			  void *object)
{
	struct cursor items = node_items(node);
	struct pool *pool = object;

	pool->backends = allocate(items.left, sizeof(struct backend), reader->error);
	if (!pool->backends)
		return false;
	for (const struct node *item; (item = cursor_next(&items));)
		if (!read_backend(reader, item, &pool->backends[pool->backend_count++]))
			return false;
	return true;
}

static bool read_pools(struct reader *reader, const struct key *key, const struct node *node,
		       void *object)
{
	struct cursor items = node_items(node);

	if (!check_length(reader, node, key))
		return false;
	for (const struct node *item; (item = cursor_next(&items));) {
		const struct item_place *place = document_place(reader->document, item);
		struct pool *pool = memo_recall(reader->memo, place, PART_POOL);

		if (pool) {
			g_ptr_array_add(reader->config->pools, pool_ref(pool));
			reader->backends += pool->backend_count;
			continue;
		}
		pool = g_atomic_rc_box_new0(struct pool);
		g_ptr_array_add(reader->config->pools, pool);
		shape_preset(&pool_shape, pool);
		if (!shape_read(reader, &pool_shape, item, pool))
			return false;
		if (!pool->points)
			pool->points = default_points(pool);
		pool_seal(pool);
		memo_note(reader->memo, place, PART_POOL, pool);
	}
	return true;
}

/* Turns one listener for each `listen` into one for each protocol as well. */
static bool finish_listeners(struct reader *reader, struct service *service)
{
	const struct steer_mode *steer = &steer_modes[service->steer];

	if (!service->protocols)
		service->protocols = steer->protocols & SERVES_TCP ? SERVES_TCP : SERVES_UDP;

	uint32_t each = service->protocols == (SERVES_TCP | SERVES_UDP) ? 2 : 1;

	if (!service->listener_count)
		return true;
	reader->listeners += service->listener_count * each;
	if (reader->listeners > MAX_LISTENERS)
		return fail(reader->error,
			    "the services have more than %d listeners, which is the limit; use "
			    "ranges of ports",
			    MAX_LISTENERS);
	service->listener_count *= each;
	service->listeners = g_renew(struct listener, service->listeners, service->listener_count);
	for (uint32_t i = service->listener_count; i--;) {
		struct listener listener = service->listeners[i / each];

		listener.protocol =
			i % each || service->protocols == SERVES_UDP ? IPPROTO_UDP : IPPROTO_TCP;
		if (steer->port_per_slot && listener.first != listener.last)
			return fail(reader->error,
				    "`steer: slot` takes %d ports by itself; in place of %s give "
				    "only the first",
				    SLOT_COUNT, show_listener(&listener).text);
		if (steer->port_per_slot && listener.first > 0x10000 - SLOT_COUNT)
			return fail(reader->error,
				    "%s leaves no room for the %d ports of `steer: slot`; use port "
				    "%d or lower",
				    show_listener(&listener).text, SLOT_COUNT,
				    0x10000 - SLOT_COUNT);
		if (steer->port_per_slot)
			listener.last += SLOT_COUNT - 1;
		service->listeners[i] = listener;
	}
	qsort(service->listeners, service->listener_count, sizeof(struct listener),
	      listener_compare);
	return true;
}

static bool read_services(struct reader *reader, const struct key *key, const struct node *node,
			  void *object)
{
	struct cursor items = node_items(node);

	if (!check_length(reader, node, key))
		return false;
	for (const struct node *item; (item = cursor_next(&items));) {
		const struct item_place *place = document_place(reader->document, item);
		struct service *service = memo_recall(reader->memo, place, PART_SERVICE);

		if (service) {
			g_ptr_array_add(reader->config->services, service_ref(service));
			reader->listeners += service->listener_count;
			reader->allowed += service->allow.count;
			reader->denied += service->deny.count;
			continue;
		}
		service = g_atomic_rc_box_new0(struct service);
		g_ptr_array_add(reader->config->services, service);
		shape_preset(&service_shape, service);
		if (!shape_read(reader, &service_shape, item, service))
			return false;
		if (!finish_listeners(reader, service)) {
			reader->at = node_lookup(item, reader->key = "listen");
			return false;
		}
		service_seal(service);
		memo_note(reader->memo, place, PART_SERVICE, service);
	}
	return true;
}

/* Lists of maps print themselves, when they are sealed. */
static const struct type pools_type = { read_pools, .list = true };
static const struct type services_type = { read_services, .list = true };
static const struct type backends_type = { read_backends, .list = true };
static const struct type points_type = { .print = print_points, .parse = parse_integer };
