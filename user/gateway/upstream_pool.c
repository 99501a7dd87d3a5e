#include "gateway/upstream_pool.h"

#include <errno.h>

#include "gateway/upstream_io.h"

enum { MAX_IDLE_LOGINS = 64 };
/* Milliseconds. Redis starts to answer BUSY after 5 s, which is also the default --timeout. A node
 * that runs a script gets the grace, so that its BUSY comes first. */
enum { IDLE_TIMEOUT = 5000, SCRIPT_GRACE = 500, QUICK_PROBE_EVERY = 250, REPLICA_PATIENCE = 500 };

static void probe(struct worker *worker, uint16_t node, enum lane lane)
{
	struct login *login = login_get(worker, NO_TEXT, false);
	struct upstream *upstream = upstream_if_open(login, node, lane);

	/* After a partition, a new connection is through long before an old one retransmits. */
	if (upstream && lane == LANE_QUICK_PROBE && upstream->first &&
	    (upstream->unsent || !stream_is_acknowledged(&upstream->stream)))
		upstream_close(upstream, "replaced", NO_TEXT);
	upstream = upstream_shared(worker, login, node, lane);
	if (!upstream->first)
		upstream_send(upstream, LITERAL("*1\r\n$4\r\nPING\r\n"), 1);
	login_release(login);
}

/* Why an upstream that was just attached may not connect, or 0. */
static int find_obstacle(const struct upstream *upstream)
{
	const struct budget *budget = &upstream->worker->shared->budget;
	const struct node_state *node = upstream_node(upstream);

	if (node->hung && upstream->lane < LANE_PROBE)
		return UPSTREAM_NODE_HUNG;
	if (!upstream->owner)
		return budget_is_spent(budget) ? EMFILE : 0;
	if (node->private_upstreams > budget->ports ||
	    (upstream->owner->count > budget->reserved && budget_has_too_many_extras(budget)))
		return UPSTREAM_OVER_BUDGET;
	return 0;
}

static struct upstream *upstream_new(struct worker *worker, struct login *login, uint16_t node,
				     enum lane lane)
{
	struct upstream *upstream = g_new(struct upstream, 1);

	*upstream = (struct upstream){
		.worker = worker, .login = login_hold(login), .node = node, .lane = lane
	};
	login->upstream_count++;
	LIST_INSERT_HEAD(&worker->upstreams, upstream, among_all);
	count(&worker->stats.node_connections, 1);
	return upstream;
}

static struct upstream *upstream_start(struct upstream *upstream, enum upstream_use use,
				       struct upstream_owner *owner)
{
	struct worker *worker = upstream->worker;
	struct node_state *node = upstream_node(upstream);
	struct text greeting = bytes_text(upstream->login->greeting);

	upstream_attach(upstream, use, owner);
	upstream->error = find_obstacle(upstream);
	upstream_connect(upstream);
	upstream->greeting = greeting.size;
	if (upstream->greeting)
		upstream_send(upstream, greeting,
			      !!upstream->login->auth_size + upstream->login->resp3);
	if (upstream->lane == LANE_REPLICA)
		upstream_send(upstream, LITERAL("*1\r\n$8\r\nREADONLY\r\n"), 1);
	if (upstream->error == UPSTREAM_NODE_HUNG &&
	    worker->loop.now - node->quick_probe_at >= QUICK_PROBE_EVERY) {
		node->quick_probe_at = worker->loop.now;
		probe(worker, upstream->node, LANE_QUICK_PROBE);
	}
	return upstream;
}

struct upstream *upstream_open_shared(struct worker *worker, struct login *login, uint16_t node,
				      enum lane lane)
{
	if ((node + 1U) * LANE_COUNT > login->upstreams->len)
		g_ptr_array_set_size(login->upstreams, (node + 1) * LANE_COUNT);
	return upstream_start(upstream_new(worker, login, node, lane), UPSTREAM_SHARED, nullptr);
}

struct upstream *upstream_private(struct worker *worker, struct upstream_owner *owner,
				  struct login *login, uint16_t node, enum upstream_use use)
{
	struct upstream *upstream = LIST_FIRST(&login->spare);

	while (upstream && upstream->node != node)
		upstream = LIST_NEXT(upstream, among_private);
	if (!upstream)
		return upstream_start(upstream_new(worker, login, node, LANE_PLAIN), use, owner);
	upstream_detach(upstream);
	upstream_attach(upstream, use, owner);
	return upstream;
}

/* Whether to close it. An upstream is kept for a while after its last client, for programs that
 * connect for each job. */
static bool is_idle(const struct upstream *upstream)
{
	const struct worker *worker = upstream->worker;
	bool unused = upstream->login->users == upstream->login->upstream_count;

	if (upstream->first || upstream->owner)
		return false;
	if (upstream_node(upstream)->hung || budget_is_tight(&worker->shared->budget) ||
	    (unused && g_hash_table_size(worker->logins) > MAX_IDLE_LOGINS))
		return true;
	return (unused || upstream->use == UPSTREAM_SPARE || upstream->lane != LANE_PLAIN) &&
	       worker->loop.now - upstream->active_at > IDLE_TIMEOUT;
}

/* For an upstream that has waited half of --timeout. From then on the node is probed, to tell a
 * node that hangs from one that is alive, and runs a long script or has lost only this upstream. */
static void review_silent(struct upstream *upstream)
{
	struct worker *worker = upstream->worker;
	struct node_state *node = upstream_node(upstream);
	int64_t now = worker->loop.now, timeout = worker->options->timeout;
	bool alive = now - node->heard_at <= timeout / 2;
	bool runs_script = upstream->first->fencing == FENCED &&
			   (upstream->lane != LANE_PLAIN || upstream->owner) &&
			   upstream->unsent != upstream->first &&
			   stream_is_acknowledged(&upstream->stream);

	if (runs_script)
		node->grace_until = now + SCRIPT_GRACE;
	if (now - upstream->active_at <= timeout + (now < node->grace_until ? SCRIPT_GRACE : 0) ||
	    (runs_script && alive)) {
		probe(worker, upstream->node, LANE_PROBE);
		return;
	}
	node->hung |= !alive;
	upstream_fail(upstream, "it did not answer within --timeout");
}

static bool is_given_up(const struct node_state *node)
{
	return !node->member || (node->known.failed && !node->known.slot_count);
}

static void review(struct upstream *upstream)
{
	const struct worker *worker = upstream->worker;
	const struct node_state *node = upstream_node(upstream);
	bool has_no_timeout = upstream->blocking || upstream->use == UPSTREAM_SUBSCRIBED;

	if (is_given_up(node) || (node->known.failed && has_no_timeout))
		upstream_close(upstream, "the cluster has given it up", NO_TEXT);
	else if (upstream->lane == LANE_REPLICA && upstream->first && !node->replication.readable &&
		 worker->loop.now - upstream->active_at > REPLICA_PATIENCE)
		upstream_close(upstream, "its reads go to the primary", NO_TEXT);
	else if (upstream->first && !upstream->paused && !upstream_is_blocked(upstream) &&
		 worker->loop.now - upstream->active_at > worker->options->timeout / 2)
		review_silent(upstream);
	else if (is_idle(upstream))
		upstream_close(upstream, "idle", NO_TEXT);
}

/* A node hangs up on a user that is deleted. New upstreams show whether that is what happened. */
static void recheck_login(void *greeting, void *value, void *data)
{
	struct login *login = value;
	struct worker *worker = data;

	if (!login->cut_off || login->users == login->upstream_count)
		return;
	login->cut_off = false;

	uint16_t first = routes_pick(&worker->routes, NO_NODE, worker->loop.now);
	uint16_t second = routes_pick(&worker->routes, first, worker->loop.now);

	if (first != NO_NODE && !worker->routes.nodes[first].hung)
		upstream_shared(worker, login, first, LANE_PLAIN);
	if (second != NO_NODE && !worker->routes.nodes[second].hung)
		upstream_shared(worker, login, second, LANE_PLAIN);
}

/* Closing one upstream may close others, so the list is copied first. */
void upstreams_review(struct worker *worker)
{
	g_autoptr(GPtrArray) upstreams = g_ptr_array_new();
	struct upstream *upstream;

	LIST_FOREACH(upstream, &worker->upstreams, among_all)
		g_ptr_array_add(upstreams, upstream);
	for (guint i = 0; i < upstreams->len; i++)
		if (upstream_is_open(upstreams->pdata[i]))
			review(upstreams->pdata[i]);
	for (uint32_t i = 0; i < worker->routes.node_count; i++) {
		struct node_state *node = &worker->routes.nodes[i];

		node->hung &= !is_given_up(node);
		if (node->hung)
			probe(worker, i, LANE_PROBE);
	}
	g_hash_table_foreach(worker->logins, recheck_login, worker);
}

void upstreams_close_all(struct worker *worker)
{
	while (!LIST_EMPTY(&worker->upstreams))
		upstream_close(LIST_FIRST(&worker->upstreams), "the gateway is stopping", NO_TEXT);
	upstreams_flush(worker);
}
