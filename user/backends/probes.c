#include "backends/probes.h"

#include <netinet/in.h>

#include "backends/nexthop.h"
#include "dataplane/sender.h"
#include "health/checks.h"
#include "redis/credentials.h"
#include "redis/seed.h"

/* Each interval probes one path, so more of them would only delay noticing a failure. */
enum { MOST_PATHS = 16 };

struct probes {
	struct backends *backends;
	GHashTable *plans; /* by signature */
	bool started;	   /* a live snapshot has had its plans */
};

/* A direct probe comes from NAT's source where it can, to be routed as the traffic is. */
static bool choose_source(const struct backend_state *backend, const struct probe_path *path,
			  struct address *source, GError **error)
{
	const struct backends *backends = backend->owner;
	const struct origin *origin = network_origin(backend->hop);
	const struct address *to = path->direct ? &backend->at.address : &path->to.address;

	if (origin->kind == SOURCE_SOCKET) {
		*source = address_is_ipv6(to) ? (struct address){} : address_from_ipv4(INADDR_ANY);
		return true;
	}
	if (path->direct && origin->kind == SOURCE_FIXED &&
	    network_is_local(backends->network, &origin->source)) {
		*source = origin->source;
		return true;
	}
	return nexthop_source(backends->network, backends_newest(backends), backend->hop,
			      address_family(to), source) ||
	       fail(error, "this host has no address from which to probe %s",
		    show_address(to).text);
}

static bool probe_source(void *target, const struct probe_path *path, struct probe_source *source,
			 GError **error)
{
	const struct backend_state *backend = target;
	const struct backends *backends = backend->owner;
	const struct hop *hop = backend->hop;
	g_autofree char *why = network_explain(backends->network, hop);

	if (why)
		return fail(error, "%s", why);
	source->local = hop->state == HOP_LOCAL;
	source->vrf = hop->vrf;
	source->answer_vrf = host_vrf(network_host(backends->network), hop->link);
	if (path->tests_return && !source->local) {
		source->raw = true;
		source->address = path->to.address;
		return true;
	}
	/* Where a route leads out of its VRF, the answer arrives in another, and a kernel socket
	 * would not get it. */
	source->raw = !path->direct || (!source->local && source->vrf != source->answer_vrf);
	return choose_source(backend, path, &source->address, error);
}

static bool probe_send(void *target, const struct probe_path *path, const void *packet, size_t size,
		       GError **error)
{
	const struct backend_state *backend = target;
	const struct backends *backends = backend->owner;
	struct tunnel tunnel = { .forward = path->forward, .port = path->gue_port };

	if (backend->hop->state == HOP_LOCAL)
		return network_is_local(backends->network, &path->to.address)
			       ? prober_send(backends->prober, backend->hop->vrf, packet, size,
					     error)
			       : fail(error,
				      "this host is the backend and does not hold %s; add it to lo",
				      show_address(&path->to.address).text);
	if (!nexthop_fill(backends_newest(backends), backend, &tunnel.backend, &tunnel.path))
		return fail(error, "there is no next hop");
	return sender_send(backends->sender, &tunnel, packet, size, error);
}

static void probe_changed(void *target)
{
	const struct backends *backends = ((struct backend_state *)target)->owner;

	backends->changed(backends->user);
}

static GHashTable *plans_new(void)
{
	return g_hash_table_new_full(nullptr, nullptr, nullptr, (GDestroyNotify)probe_plan_unref);
}

struct probes *probes_new(struct event_base *base, struct backends *backends, GError **error)
{
	static const struct prober_hooks hooks = { probe_source, probe_send, probe_changed };
	const struct dataplane *dataplane = backends->interfaces->dataplane;
	struct probes *probes = g_new(struct probes, 1);

	*probes = (struct probes){ backends, plans_new() };
	if ((dataplane->blank || (backends->sender = sender_new(dataplane, error))) &&
	    (backends->prober = prober_new(base, &hooks, error)))
		return probes;
	probes_free(probes);
	return nullptr;
}

void probes_free(struct probes *probes)
{
	if (!probes)
		return;
	g_clear_pointer(&probes->backends->prober, prober_free);
	g_clear_pointer(&probes->backends->sender, sender_free);
	g_hash_table_unref(probes->plans);
	g_free(probes);
}

enum health_kind health_kind_of(const struct pool *pool, bool serves_tcp)
{
	if (pool->health.kind != HEALTH_DEFAULT)
		return pool->health.kind;
	return serves_tcp ? HEALTH_TCP : HEALTH_NONE;
}

/* The paths on which to probe the backends of one base ring, or of several. */
struct pool_paths {
	const struct pool *pool;
	size_t count;
	struct probe_path paths[MOST_PATHS];
};

/* A TCP check tries every port. The others speak a protocol that only one port need know. */
static void add_path(struct pool_paths *list, const struct probe_path *path, bool any_port_will_do)
{
	for (const struct probe_path *other = list->paths; other < list->paths + list->count;
	     other++)
		if (other->direct == path->direct && other->forward == path->forward &&
		    other->protocol == path->protocol &&
		    other->proxy_protocol == path->proxy_protocol &&
		    other->tests_return == path->tests_return &&
		    address_equal(&other->to.address, &path->to.address) &&
		    (any_port_will_do || other->to.port == path->to.port))
			return;
	if (list->count < MOST_PATHS)
		memcpy(&list->paths[list->count++], path, sizeof(*path));
}

static bool host_has_family(const struct backends *backends, const struct snapshot *snapshot,
			    int family)
{
	struct hop nowhere = { .source = no_source(family) };
	struct address source;

	return nexthop_source(backends->network, snapshot, &nowhere, family, &source);
}

static void fill_path(const struct backends *backends, const struct snapshot *snapshot,
		      const struct listener_state *listener, enum health_kind kind,
		      struct probe_path *path)
{
	memset(path, 0, sizeof(*path)); /* it is hashed, padding and all */
	path->to.port = listener->first_port;
	path->protocol = check_protocol(kind, listener->at.protocol);
	path->direct = kind == HEALTH_COMMAND || forward_modes[listener->forward].translates ||
		       !host_has_family(backends, snapshot, address_family(&listener->at.address));
	path->proxy_protocol =
		listener->service->proxy_protocol && listener->at.protocol == IPPROTO_TCP;
	if (!path->direct) {
		path->to.address = listener->at.address;
		path->forward = listener->forward;
		path->gue_port = listener->service->gue_port;
	}
}

/* An address that stands for the listener's clients: the first that it allows, if it names any. */
static struct address example_client(const struct listener_state *listener)
{
	const struct prefix_list *allow = &listener->service->allow;
	bool ipv6 = address_is_ipv6(&listener->at.address);

	EACH_OF(prefix, allow->items, allow->count)
		if (address_is_ipv6(&prefix->address) == ipv6 &&
		    check_unicast(&prefix->address, "", nullptr))
			return prefix->address;
	return address_nowhere(ipv6);
}

/* The check itself comes from the host's address, so that the server's rules of access apply as
 * under `nat`. A check that may draw no answer cannot show where answers go. */
static void add_return_path(struct pool_paths *list, const struct listener_state *listener,
			    enum health_kind kind, struct probe_path *path)
{
	if (kind == HEALTH_UDP || (kind == HEALTH_COMMAND && listener->at.protocol != IPPROTO_TCP))
		return;
	path->tests_return = true;
	path->protocol = kind == HEALTH_COMMAND ? IPPROTO_TCP : path->protocol;
	path->to.address = example_client(listener);
	add_path(list, path, true);
}

static void add_listener_path(const struct backends *backends, const struct snapshot *snapshot,
			      GHashTable *asked, const struct listener_state *listener,
			      const struct base_ring *base_ring)
{
	const struct pool *in_force = config_pool(snapshot->config, base_ring->pool->name, nullptr);
	const struct pool *pool = in_force ? in_force : base_ring->pool;
	enum health_kind kind = health_kind_of(pool, listener->at.protocol == IPPROTO_TCP);
	struct pool_paths *list = g_hash_table_lookup(asked, base_ring);
	struct probe_path path;

	if (kind == HEALTH_NONE || listener->to_one_node)
		return;
	if (!list) {
		list = g_new0(struct pool_paths, 1);
		list->pool = pool;
		g_hash_table_insert(asked, (void *)base_ring, list);
	}
	fill_path(backends, snapshot, listener, kind, &path);
	add_path(list, &path,
		 kind != HEALTH_TCP || pool->health.port || listener->at.protocol != IPPROTO_TCP);
	if (forward_modes[listener->forward].keeps_client)
		add_return_path(list, listener, kind, &path);
}

static const struct probe_plan *make_plan(const struct pool_paths *list)
{
	const struct pool *pool = list->pool;
	g_autofree char *password = pool->health.kind == HEALTH_REDIS && pool->password_file
					    ? password_read(pool->password_file, nullptr)
					    : nullptr;
	g_autofree char *seed =
		pool->redis_cluster[0] ? seed_host(pool->redis_cluster[0], nullptr) : nullptr;
	struct probe_plan plan = { pool->health, pool->user, password, list->paths, list->count };
	const struct tls_files verified = { pool->health.ca };

	plan.health.kind = health_kind_of(pool, true);
	if (plan.health.kind == HEALTH_COMMAND)
		plan.pool = pool->name;
	if (plan.health.kind == HEALTH_HTTPS)
		plan.tls_files = &verified;
	if (plan.health.kind == HEALTH_REDIS && pool->tls) {
		plan.tls_files = &pool->tls_files;
		plan.health.host = plan.health.host ?: seed;
	}
	return probe_plan_copy(&plan);
}

static uint64_t signature_of(const struct pool_paths *list)
{
	const struct probe_plan *plan = make_plan(list);
	uint64_t signature = plan->hash ^ name_hash(list->pool->name);

	probe_plan_unref(plan);
	return signature;
}

const struct probe_plan *probes_plan_for(const struct backends *backends,
					 const struct snapshot *snapshot,
					 const GPtrArray *listeners,
					 const struct base_ring *base_ring)
{
	g_autoptr(GHashTable) asked = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);

	for (guint i = 0; i < listeners->len; i++)
		add_listener_path(backends, snapshot, asked, listeners->pdata[i], base_ring);
	return g_hash_table_size(asked) ? make_plan(g_hash_table_lookup(asked, base_ring))
					: nullptr;
}

const struct probe_plan *probes_plan_with(const struct backends *backends,
					  const GPtrArray *listeners, const struct health *health)
{
	struct pool_paths list = { 0 };
	struct probe_path path;

	EACH_POINTER(const struct listener_state, listener, listeners) {
		fill_path(backends, backends->live, listener, health->kind, &path);
		add_path(&list, &path, false);
	}
	return probe_plan_copy(
		&(struct probe_plan){ *health, .paths = list.paths, .path_count = list.count });
}

/* A backend on several base rings is probed on the paths of them all. Backends on the same ones
 * have the same signature, and share a plan. */
static uint64_t *sign_backends(const struct snapshot *snapshot, GHashTable *asked, uint32_t limit)
{
	uint64_t *signatures = g_new0(uint64_t, limit);

	EACH_BASE_RING(base_ring, snapshot) {
		const struct pool_paths *list = g_hash_table_lookup(asked, base_ring);
		uint64_t signature = list ? signature_of(list) : 0;

		for (uint32_t i = 0; signature && i < base_ring->count; i++)
			signatures[base_ring->ids[i]] += signature;
	}
	return signatures;
}

/* The paths for each signature that has no plan yet. */
static GHashTable *gather_missing(const struct probes *probes, const struct snapshot *snapshot,
				  GHashTable *asked, const uint64_t *signatures)
{
	GHashTable *missing = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);

	EACH_BASE_RING(base_ring, snapshot) {
		const struct pool_paths *part = g_hash_table_lookup(asked, base_ring);

		for (uint32_t i = 0; part && i < base_ring->count; i++) {
			void *key = GSIZE_TO_POINTER(signatures[base_ring->ids[i]]);

			if ((i &&
			     signatures[base_ring->ids[i - 1]] == signatures[base_ring->ids[i]]) ||
			    g_hash_table_contains(probes->plans, key))
				continue;

			struct pool_paths *whole = g_hash_table_lookup(missing, key);

			if (!whole)
				g_hash_table_insert(missing, key, g_memdup2(part, sizeof(*part)));
			for (size_t p = 0; whole && p < part->count; p++)
				add_path(whole, &part->paths[p],
					 health_kind_of(part->pool, true) != HEALTH_TCP);
		}
	}
	return missing;
}

/* A removed backend that came from the kernel has no plan of its own, so it borrows one of its
 * pool's. */
static void plan_for_removed(struct backends *backends)
{
	g_autoptr(GHashTable) by_pool = g_hash_table_new(nullptr, nullptr);

	EACH_BACKEND(backend, backends)
		if (backend->configured && backend->plan)
			g_hash_table_insert(by_pool, GSIZE_TO_POINTER(backend->pool),
					    (void *)backend->plan);
	EACH_BACKEND(backend, backends)
		if (!backend->configured && !backend->plan && backend->hop) {
			backend_set_plan(
				backend,
				g_hash_table_lookup(by_pool, GSIZE_TO_POINTER(backend->pool)));
			backends->changed(backends->user);
		}
}

void probes_assign(struct probes *probes, const struct snapshot *snapshot)
{
	g_autoptr(GHashTable) asked = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
	g_autoptr(GHashTable) used = plans_new();
	struct backends *backends = probes->backends;
	bool live = snapshot == backends->live;

	EACH_FRONTEND(listener, snapshot)
	{
		add_listener_path(backends, snapshot, asked, listener, listener->base_ring);
		if (listener->from)
			add_listener_path(backends, snapshot, asked, listener, listener->from);
	}

	g_autofree uint64_t *signatures = sign_backends(snapshot, asked, backends->limit);
	g_autoptr(GHashTable) missing = gather_missing(probes, snapshot, asked, signatures);

	EACH_BASE_RING(base_ring, snapshot) {
		if (!live && snapshot_has_base_ring(backends->live, base_ring))
			continue;
		for (uint32_t i = 0; i < base_ring->count; i++) {
			struct backend_state *backend = backends->by_id[base_ring->ids[i]];
			void *key = GSIZE_TO_POINTER(signatures[backend->id]);
			const struct probe_plan *plan = g_hash_table_lookup(used, key);

			if (key && !plan) {
				plan = g_hash_table_lookup(probes->plans, key);
				plan = plan ? probe_plan_ref(plan)
					    : make_plan(g_hash_table_lookup(missing, key));
				g_hash_table_insert(used, key, (void *)plan);
			}
			if (live && backend->plan && !plan)
				backends->changed(backends->user);
			if (live || backend->provisional || !probes->started)
				backend_set_plan(backend, plan);
		}
	}
	if (live) {
		g_hash_table_unref(probes->plans);
		probes->plans = g_steal_pointer(&used);
		if (!probes->started)
			plan_for_removed(backends);
		probes->started = true;
	}
}
