#include "controller/publish.h"

#include "base/log.h"
#include "controller/announcer.h"
#include "controller/clusters.h"
#include "controller/compile.h"
#include "controller/interfaces.h"
#include "controller/probes.h"
#include "controller/root_writer.h"
#include "controller/routing.h"
#include "controller/saved.h"
#include "controller/sweep.h"

void attend(struct controller *controller, const struct steering *steering, bool live)
{
	routing_assign(controller, steering, live);
	if (live)
		EACH_SERVER(server, &controller->servers)
			server->configured = false;
	EACH_LINEUP(lineup, steering) {
		if (!live && steering_has_lineup(controller->steering, lineup))
			continue;

		const struct pool *pool = config_pool(steering->config, lineup->pool->name, NULL);

		for (uint32_t i = 0; i < lineup->count; i++) {
			struct server *server = controller->servers.by_id[lineup->ids[i]];

			server->configured |= live;
			if (live || !server->configured)
				server->slow_start = (pool ? pool : lineup->pool)->slow_start;
		}
	}
	probes_assign(controller, steering, live);
}

struct steering *prepare(struct controller *controller, const struct intent *intent,
			 const struct steering *draft, GError **error)
{
	g_autoptr(Steering) own = NULL;

	/* A cluster can bring nodes that no change has staged. */
	if (!draft && g_hash_table_size(controller->clusters)) {
		draft = own = compile(controller, intent, COMPILE_LINEUPS, NULL, error);
		if (!own)
			return NULL;
		attend(controller, own, false);
	}
	clusters_judge(controller, intent->config);
	controller->warming = servers_judge(&controller->servers);
	return compile(controller, intent, COMPILE_LIVE, draft, error);
}

/* The most flows that a table of that kind may hold; 0 if the steering needs none. */
static uint32_t flows_needed(const struct steering *steering, enum table_kind kind)
{
	const struct settings *settings = steering->config->settings;

	EACH_BINDING(binding, steering) {
		if (kind == TABLE_NAT && binding->forward == FORWARD_NAT)
			return settings->nat_flows;
		if (kind == TABLE_TRACKED && binding->forward != FORWARD_NAT &&
		    service_flow_timeout(binding->service, binding->at.protocol))
			return settings->tracked_flows;
	}
	return 0;
}

static bool place_tables(struct controller *controller, const struct steering *steering,
			 struct root *root, GError **error)
{
	return resizer_place(controller->resizer, TABLE_TRACKED,
			     flows_needed(steering, TABLE_TRACKED), &root->tracked, error) &&
	       resizer_place(controller->resizer, TABLE_NAT, flows_needed(steering, TABLE_NAT),
			     &root->nat.table, error);
}

static void follow_tables(struct controller *controller)
{
	for (enum table_kind kind = 0; kind < TABLE_KINDS; kind++) {
		if (!memcmp(&controller->tables[kind].place,
			    table_live(controller->dataplane, kind), sizeof(struct table_place)))
			continue;
		table_open(controller->dataplane, kind, &controller->tables[kind], NULL);
		sweep_restart(controller->sweep);
	}
}

static bool has_local_backend(const struct controller *controller)
{
	EACH_SERVER(server, &controller->servers)
		if (server->hop && server->hop->state == HOP_LOCAL)
			return true;
	return false;
}

static void log_all_down(const struct steering *old, const struct steering *new)
{
	const struct service *told = NULL;

	EACH_BINDING(binding, new) {
		const struct binding *past = steering_overlap(old, &binding->at, NULL);

		if (binding->service == told || binding->all_down == (past && past->all_down) ||
		    !binding->lineup->count)
			continue;
		told = binding->service;
		if (binding->all_down)
			log_error("service \"%s\": all backends are down, so all are used",
				  told->name);
		else
			log_info("service \"%s\" has a healthy backend again", told->name);
	}
}

static bool slots_moved(const struct steering *old, const struct steering *new)
{
	EACH_BINDING(binding, new) {
		const struct binding *past = binding->steer == STEER_SLOT
						     ? steering_overlap(old, &binding->at, NULL)
						     : NULL;

		if (past && past->track->shape->owners != binding->track->shape->owners)
			return true;
	}
	return false;
}

static void went_live(struct controller *controller, struct steering *steering)
{
	log_all_down(controller->steering, steering);
	if (slots_moved(controller->steering, steering))
		sweep_now(controller->sweep);
	controller->retired = controller->steering;
	controller->steering = steering;
	controller->swaps++;
	announce(controller);
}

void follow_up(struct controller *controller)
{
	if (!controller->retired)
		return;

	g_autoptr(GPtrArray) tracks = steering_tracks(controller->steering);
	uint32_t now = tick_now();

	for (guint i = 0; i < tracks->len; i++)
		track_start_clocks(tracks->pdata[i], now);
	steering_name_servers(controller->steering, &controller->servers);
	attend(controller, controller->steering, true);
	g_clear_pointer(&controller->retired, steering_free);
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

bool publish(struct controller *controller, struct steering *steering, struct intent **next,
	     GError **error)
{
	struct root *root = steering ? dataplane_spare(controller->dataplane, error) : NULL;
	bool restores = root && flows_needed(steering, TABLE_NAT) && has_local_backend(controller);
	bool done = root && place_tables(controller, steering, root, error) &&
		    write_root(controller, steering, root, error) &&
		    (!restores || interfaces_restore(controller, true, error)) &&
		    save_and_swap(controller, next ? *next : NULL, error);

	__atomic_store_n(&controller->dataplane->shared->settling_until, 0, __ATOMIC_SEQ_CST);
	controller->untidy = true;
	if (!done) {
		steering_free(steering);
		return false;
	}
	follow_tables(controller);
	if (next) {
		intent_free(controller->intent);
		controller->intent = g_steal_pointer(next);
	}
	if (!restores)
		interfaces_restore(controller, false, NULL);
	went_live(controller, steering);
	return true;
}

void tidy_up(struct controller *controller)
{
	store_collect(controller->store);
	tables_collect(controller->dataplane);
	saved_tidy(controller->state_dir, controller->intent);
	controller->untidy = false;
}
