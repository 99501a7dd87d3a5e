#include "controller/publish.h"

#include "backends/clusters.h"
#include "backends/probes.h"
#include "backends/routing.h"
#include "base/log.h"
#include "compile/compile.h"
#include "controller/announcer.h"
#include "controller/flow_gc.h"
#include "controller/root_writer.h"
#include "dataplane/interfaces.h"
#include "state/saved.h"

void activate_backends(struct controller *controller, const struct snapshot *snapshot, bool live)
{
	routing_assign(controller, snapshot, live);
	if (live)
		EACH_BACKEND(backend, &controller->backends)
			backend->configured = false;
	EACH_BASE_RING(base_ring, snapshot) {
		if (!live && snapshot_has_base_ring(controller->snapshot, base_ring))
			continue;

		const struct pool *pool =
			config_pool(snapshot->config, base_ring->pool->name, NULL);

		for (uint32_t i = 0; i < base_ring->count; i++) {
			struct backend_state *backend =
				controller->backends.by_id[base_ring->ids[i]];

			backend->configured |= live;
			if (live || !backend->configured)
				backend->slow_start = (pool ? pool : base_ring->pool)->slow_start;
		}
	}
	probes_assign(controller, snapshot, live);
}

struct snapshot *prepare(struct controller *controller, const struct intent *intent,
			 const struct snapshot *draft, GError **error)
{
	g_autoptr(Snapshot) own = NULL;

	/* A cluster can bring nodes that no change has staged. */
	if (!draft && g_hash_table_size(controller->clusters)) {
		draft = own = compile(controller, intent, COMPILE_BASE_RINGS, NULL, error);
		if (!own)
			return NULL;
		activate_backends(controller, own, false);
	}
	clusters_judge(controller, intent->config);
	controller->warming = backends_judge(&controller->backends);
	return compile(controller, intent, COMPILE_LIVE, draft, error);
}

/* The most flows that a table of that kind may hold; 0 if the snapshot needs none. */
static uint32_t flows_needed(const struct snapshot *snapshot, enum table_kind kind)
{
	const struct settings *settings = snapshot->config->settings;

	EACH_LISTENER(listener, snapshot) {
		if (kind == TABLE_NAT && listener->forward == FORWARD_NAT)
			return settings->nat_flows;
		if (kind == TABLE_TRACKED && listener->forward != FORWARD_NAT &&
		    service_flow_timeout(listener->service, listener->at.protocol))
			return settings->tracked_flows;
	}
	return 0;
}

static bool place_tables(struct controller *controller, const struct snapshot *snapshot,
			 struct root *root, GError **error)
{
	return resizer_place(controller->resizer, TABLE_TRACKED,
			     flows_needed(snapshot, TABLE_TRACKED), &root->tracked, error) &&
	       resizer_place(controller->resizer, TABLE_NAT, flows_needed(snapshot, TABLE_NAT),
			     &root->nat.table, error);
}

static void follow_tables(struct controller *controller)
{
	for (enum table_kind kind = 0; kind < TABLE_KINDS; kind++) {
		if (!memcmp(&controller->tables[kind].place,
			    table_live(controller->dataplane, kind), sizeof(struct table_place)))
			continue;
		table_open(controller->dataplane, kind, &controller->tables[kind], NULL);
		flow_gc_restart(controller->flow_gc);
	}
}

static bool has_local_backend(const struct controller *controller)
{
	EACH_BACKEND(backend, &controller->backends)
		if (backend->hop && backend->hop->state == HOP_LOCAL)
			return true;
	return false;
}

static void log_all_down(const struct snapshot *old, const struct snapshot *new)
{
	const struct service *told = NULL;

	EACH_LISTENER(listener, new) {
		const struct listener_state *past = snapshot_overlap(old, &listener->at, NULL);

		if (listener->service == told || listener->all_down == (past && past->all_down) ||
		    !listener->base_ring->count)
			continue;
		told = listener->service;
		if (listener->all_down)
			log_error("service \"%s\": all backends are down, so all are used",
				  told->name);
		else
			log_info("service \"%s\" has a healthy backend again", told->name);
	}
}

static bool slots_moved(const struct snapshot *old, const struct snapshot *new)
{
	EACH_LISTENER(listener, new) {
		const struct listener_state *past =
			listener->steer == STEER_SLOT ? snapshot_overlap(old, &listener->at, NULL)
						      : NULL;

		if (past &&
		    past->transition->packed->owners != listener->transition->packed->owners)
			return true;
	}
	return false;
}

static void went_live(struct controller *controller, struct snapshot *snapshot)
{
	log_all_down(controller->snapshot, snapshot);
	if (slots_moved(controller->snapshot, snapshot))
		flow_gc_now(controller->flow_gc);
	controller->retired = controller->snapshot;
	controller->snapshot = snapshot;
	controller->swaps++;
	announce(controller);
}

void follow_up(struct controller *controller)
{
	if (!controller->retired)
		return;

	g_autoptr(GPtrArray) transitions = snapshot_transitions(controller->snapshot);
	uint32_t now = tick_now();

	for (guint i = 0; i < transitions->len; i++)
		transition_start_clocks(transitions->pdata[i], now);
	snapshot_name_backends(controller->snapshot, &controller->backends);
	activate_backends(controller, controller->snapshot, true);
	g_clear_pointer(&controller->retired, snapshot_free);
}

/* A controller that starts with the saved config has only a line of history to add, and a full disk
 * must not keep it from forwarding. */
static bool save(const struct controller *controller, const struct intent *next, GError **error)
{
	g_autoptr(GError) problem = NULL;

	if (controller->swaps || next->config != controller->intent->config)
		return saved_store(controller->state_dir, next, error);
	if (!saved_store(controller->state_dir, next, &problem))
		log_warning("%s", problem->message);
	return true;
}

/* If the swap fails after the save, the old intent is saved again. */
static bool save_and_swap(struct controller *controller, const struct intent *next, GError **error)
{
	if (next && !save(controller, next, error))
		return false;
	if (dataplane_swap(controller->dataplane, error))
		return true;
	if (next && controller->intent->config)
		saved_store(controller->state_dir, controller->intent, NULL);
	return false;
}

bool publish(struct controller *controller, struct snapshot *snapshot, struct intent **next,
	     GError **error)
{
	struct root *root = snapshot ? dataplane_spare(controller->dataplane, error) : NULL;
	bool restores = root && flows_needed(snapshot, TABLE_NAT) && has_local_backend(controller);
	bool done = root && place_tables(controller, snapshot, root, error) &&
		    write_root(controller, snapshot, root, error) &&
		    (!restores || interfaces_restore(controller, true, error)) &&
		    save_and_swap(controller, next ? *next : NULL, error);

	__atomic_store_n(&controller->dataplane->shared->settling_until, 0, __ATOMIC_SEQ_CST);
	controller->untidy = true;
	if (!done) {
		snapshot_free(snapshot);
		return false;
	}
	follow_tables(controller);
	if (next) {
		intent_free(controller->intent);
		controller->intent = g_steal_pointer(next);
	}
	if (!restores)
		interfaces_restore(controller, false, NULL);
	went_live(controller, snapshot);
	return true;
}

void tidy_up(struct controller *controller)
{
	store_collect(controller->store);
	tables_collect(controller->dataplane);
	saved_tidy(controller->state_dir, controller->intent);
	controller->untidy = false;
}
