#include "controller/servers.h"

#include <arpa/inet.h>

#include "base/log.h"
#include "controller/controller.h"
#include "dataplane/counters.h"
#include "health/plan.h"

/* Each step of a slow start is a change of the ring. */
enum { WARMING_STEPS = 16 };

static guint server_hash(gconstpointer server)
{
	return endpoint_hash(&((const struct server *)server)->at) ^
	       ((const struct server *)server)->pool;
}

static gboolean server_same(gconstpointer left, gconstpointer right)
{
	const struct server *a = left, *b = right;

	return a->pool == b->pool && endpoint_same(&a->at, &b->at);
}

void servers_init(struct servers *servers, struct controller *controller)
{
	*servers = (struct servers){ .controller = controller,
				     .by_address = g_hash_table_new(server_hash, server_same),
				     .by_id = g_new0(struct server *, BACKEND_SLOTS),
				     .limit = 1,
				     .lowest_free = 1 };
}

static void remove_server(struct servers *servers, struct server *server)
{
	server_set_plan(server, NULL);
	network_release(servers->controller->network, server->hop);
	network_release(servers->controller->network, server->other_hop);
	g_hash_table_remove(servers->by_address, server);
	servers->by_id[server->id] = NULL;
	servers->lowest_free = MIN(servers->lowest_free, server->id);
	while (servers->limit > 1 && !servers->by_id[servers->limit - 1])
		servers->limit--;
	if (server->pool_name)
		g_ref_string_release((char *)server->pool_name);
	g_free(server);
}

void servers_clear(struct servers *servers)
{
	while (servers->limit > 1)
		remove_server(servers, servers->by_id[servers->limit - 1]);
	g_hash_table_unref(servers->by_address);
	g_free(servers->by_id);
}

struct server *servers_next(const struct servers *servers, uint32_t after)
{
	for (uint32_t id = after + 1; id < servers->limit; id++)
		if (servers->by_id[id])
			return servers->by_id[id];
	return NULL;
}

struct server *servers_find(const struct servers *servers, uint32_t pool, const struct endpoint *at)
{
	struct server key;

	key.pool = pool;
	key.at = *at;
	return g_hash_table_lookup(servers->by_address, &key);
}

static void start_warming(struct server *server, uint8_t step, int64_t now)
{
	server->warming_step = server->first_step = step;
	server->warming_since = now;
}

static struct server *add_server(struct servers *servers, uint32_t id, uint32_t pool,
				 const struct endpoint *at)
{
	struct server *server = g_new(struct server, 1);

	*server = (struct server){ pool, *at, id, servers->controller, .named_in = servers->sweep };
	servers->by_id[id] = server;
	servers->limit = MAX(servers->limit, id + 1);
	g_hash_table_add(servers->by_address, server);
	return server;
}

struct server *servers_obtain(struct servers *servers, const char *pool, const struct endpoint *at,
			      GError **error)
{
	uint32_t key = pool_key(pool);
	struct server *server = servers_find(servers, key, at);

	if (!server) {
		while (servers->lowest_free < BACKEND_SLOTS && servers->by_id[servers->lowest_free])
			servers->lowest_free++;
		if (servers->lowest_free == BACKEND_SLOTS) {
			fail(error,
			     "flows still name too many removed backends (%d fit, with those of "
			     "the config); "
			     "wait for `flow_timeout` to pass",
			     BACKEND_SLOTS - 1);
			return NULL;
		}
		server = add_server(servers, servers->lowest_free, key, at);
		clear_backend_counters(servers->controller->dataplane, server->id);
	}
	if (!server->pool_name)
		server->pool_name = g_ref_string_new_intern(pool);
	server->named_in = servers->sweep;
	return server;
}

void servers_adopt(struct servers *servers, const struct root *root)
{
	int64_t now = g_get_monotonic_time();

	for (uint32_t id = 1; id < root->backend_count; id++) {
		const struct backend_slot *slot = &root->backends[id];

		if (!(slot->flags & BACKEND_USED))
			continue;

		struct server *server =
			add_server(servers, id, slot->pool,
				   &(struct endpoint){ slot->address, ntohs(slot->port) });

		server->judged = server->adopted = true;
		server->down = slot->flags & BACKEND_DOWN;
		server->verdict = slot->flags & BACKEND_PENDING	      ? VERDICT_PENDING
				  : slot->flags & BACKEND_FAILS_CHECK ? VERDICT_DOWN
								      : VERDICT_UP;
		start_warming(server, slot->flags >> BACKEND_WARMING_SHIFT, now);
	}
}

uint32_t servers_reap(struct servers *servers)
{
	uint32_t count = 0;

	for (uint32_t id = 1; id < servers->limit; id++) {
		struct server *server = servers->by_id[id];

		if (server && server->named_in != servers->sweep) {
			remove_server(servers, server);
			count++;
		}
	}
	return count;
}

void server_start_check(struct server *server)
{
	if (server->plan && !server->check && server->hop && server->hop->state != HOP_RESOLVING)
		server->check = check_start(server->controller->prober, server->plan, &server->at,
					    server->verdict, server);
}

void server_set_plan(struct server *server, const struct probe_plan *plan)
{
	const struct probe_plan *old = server->plan;

	if (plan == old)
		return;
	/* One that has traffic keeps it until its new check fails. */
	if (!old && server->configured && server->judged && !server->down)
		server->verdict = VERDICT_UP;
	server->plan = plan ? probe_plan_ref(plan) : NULL;
	if (server->check && plan)
		check_set_plan(server->check, plan);
	if (server->check && !plan)
		check_stop(g_steal_pointer(&server->check));
	if (old)
		probe_plan_unref(old);
	server_start_check(server);
}

void server_check_afresh(struct server *server)
{
	if (server->check)
		check_stop(g_steal_pointer(&server->check));
	server->verdict = VERDICT_PENDING;
	server->adopted = false;
	server_start_check(server);
}

enum verdict server_verdict(const struct server *server)
{
	return server->check ? check_report(server->check)->verdict : server->verdict;
}

static bool is_reachable(const struct hop *hop)
{
	return hop->state == HOP_READY || hop->state == HOP_LOCAL;
}

bool server_is_pending(const struct server *server)
{
	return server->hop && (server->hop->state == HOP_RESOLVING ||
			       (server->plan && server_verdict(server) == VERDICT_PENDING));
}

bool server_is_down(const struct server *server)
{
	if (!server->hop)
		return server->down;
	return !is_reachable(server->hop) || server->failed ||
	       (server->plan && server_verdict(server) != VERDICT_UP);
}

bool server_is_dead(const struct server *server)
{
	return server->hop && (server->hop->state == HOP_NO_ANSWER ||
			       (server->check && check_report(server->check)->silent));
}

char *server_trouble(const struct server *server)
{
	if (server->hop && !is_reachable(server->hop))
		return network_explain(server->controller->network, server->hop);
	if (server->failed)
		return g_strdup("its cluster agrees that it has failed");
	if (server->check && check_report(server->check)->error[0])
		return g_strdup(check_report(server->check)->error);
	return NULL;
}

uint8_t server_presence(const struct server *server)
{
	if (server->down)
		return 0;
	return server->warming_step ? server->warming_step * PRESENCE_FULL / WARMING_STEPS
				    : PRESENCE_FULL;
}

static void advance_warming(struct server *server, int64_t now)
{
	int64_t step = WARMING_STEPS, elapsed = (now - server->warming_since) / 1000;

	if (server->warming_step && server->slow_start)
		step = server->first_step + elapsed * (WARMING_STEPS - 1) / server->slow_start;
	server->warming_step = step < WARMING_STEPS ? step : 0;
}

static void log_change(const struct server *server)
{
	const char *pool = server->pool_name ? server->pool_name : "(removed)";
	g_autofree char *trouble = server->down ? server_trouble(server) : NULL;

	if (trouble)
		log_warning("pool \"%s\": backend %s is down: %s", pool,
			    show_endpoint(&server->at).text, trouble);
	else if (!server->down)
		log_info("pool \"%s\": backend %s is up", pool, show_endpoint(&server->at).text);
}

bool servers_judge(struct servers *servers)
{
	int64_t now = g_get_monotonic_time();
	bool warming = false;

	EACH_SERVER(server, servers) {
		bool pending = server_is_pending(server), was_down = server->down;

		/* An adopted server keeps its standing while its next hop is looked up again. */
		if (server->hop && !(pending && server->verdict == VERDICT_UP && server->adopted))
			server->down = server_is_down(server);
		if (was_down && !server->down && server->judged)
			start_warming(server, 1, now);
		if (!pending && server->hop &&
		    (server->judged ? was_down != server->down : server->down))
			log_change(server);
		server->judged |= !pending && server->hop;
		server->adopted &= pending || !server->hop;
		advance_warming(server, now);
		warming |= server->warming_step != 0;
	}
	return warming;
}
