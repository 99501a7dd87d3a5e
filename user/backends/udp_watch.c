#include "backends/udp_watch.h"

#include <netinet/in.h>

#include "backends/probes.h"
#include "dataplane/activity_map.h"

/* A host limits how many errors it sends, so one refusal is proof, and one silence is not. The
 * timeout is too short for the datagram to be repeated. */
static const struct health udp_health = { HEALTH_UDP, .interval = 1000, .timeout = 190, .rise = 3,
					  .fall = 1 };

static bool has_udp_path(const struct probe_plan *plan, uint16_t port)
{
	for (size_t i = 0; plan && i < plan->path_count; i++)
		if (plan->paths[i].protocol == IPPROTO_UDP &&
		    (!port || plan->paths[i].to.port == port))
			return true;
	return false;
}

static bool gets_unchecked_udp(const struct backend_state *backend)
{
	return !has_udp_path(backend->plan, 0) &&
	       activity_backend_got_udp(backend->owner->interfaces->dataplane, backend->id,
					TICKS(1));
}

static void stop_check(struct backend_state *backend)
{
	check_stop(g_steal_pointer(&backend->udp_check));
}

static void watch(struct backend_state *backend, const struct probe_plan *plan)
{
	bool refused = backend->udp_refused_port && has_udp_path(plan, backend->udp_refused_port);

	backend->udp_refused_port = 0;
	if (refused && !backend->udp_closed) {
		stop_check(backend);
		backend->owner->changed(backend->owner->user);
	}
	if (backend->udp_closed && !plan) {
		backend->udp_closed = false;
		backend->owner->changed(backend->owner->user);
	}
	if (!plan || !backend->hop || backend->hop->state == HOP_RESOLVING ||
	    !(refused || backend->udp_closed || gets_unchecked_udp(backend)))
		stop_check(backend);
	else if (backend->udp_check)
		check_set_plan(backend->udp_check, plan);
	else
		backend->udp_check = check_start(
			backend->owner->prober, plan, &backend->at,
			refused || backend->udp_closed ? VERDICT_DOWN : VERDICT_PENDING, backend);
}

/* By base ring: the listeners whose ports are watched. */
static GHashTable *udp_listeners(const struct snapshot *snapshot)
{
	GHashTable *rings =
		g_hash_table_new_full(nullptr, nullptr, nullptr, (GDestroyNotify)g_ptr_array_unref);

	EACH_LISTENER(listener, snapshot) {
		if (!listener->service || !listener_avoids_closed_ports(listener))
			continue;
		for (struct base_ring *ring = listener->base_ring; ring;
		     ring = ring == listener->from ? nullptr : listener->from) {
			GPtrArray *listeners = g_hash_table_lookup(rings, ring);

			if (!listeners)
				g_hash_table_insert(rings, ring, listeners = g_ptr_array_new());
			g_ptr_array_add(listeners, listener);
		}
	}
	return rings;
}

void udp_watch(struct backends *backends)
{
	g_autoptr(GHashTable) rings = udp_listeners(backends->live);
	g_autoptr(GPtrArray) plans =
		g_ptr_array_new_with_free_func((GDestroyNotify)probe_plan_unref);
	g_autoptr(GHashTable) by_backend = g_hash_table_new(nullptr, nullptr);
	g_autoptr(GHashTable) by_pool = g_hash_table_new(nullptr, nullptr);

	EACH_BASE_RING(base_ring, backends->live) {
		const GPtrArray *listeners = g_hash_table_lookup(rings, base_ring);
		void *plan = listeners ? (void *)probes_plan_with(backends, listeners, &udp_health)
				       : nullptr;

		if (!plan)
			continue;
		g_ptr_array_add(plans, plan);
		g_hash_table_insert(by_pool, GSIZE_TO_POINTER(name_hash(base_ring->pool->name)),
				    plan);
		EACH_RING_BACKEND(backend, backends, base_ring)
			g_hash_table_insert(by_backend, backend, plan);
	}

	/* A removed backend is on no ring, and borrows a plan of its pool's. */
	EACH_BACKEND(backend, backends)
		watch(backend,
		      backend->configured
			      ? g_hash_table_lookup(by_backend, backend)
			      : g_hash_table_lookup(by_pool, GSIZE_TO_POINTER(backend->pool)));
}

void backend_udp_refused(struct backend_state *backend, uint16_t port)
{
	backend->udp_refused_port = port;
}
