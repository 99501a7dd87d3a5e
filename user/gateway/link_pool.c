#include "gateway/link_pool.h"

#include <errno.h>

#include "gateway/link_io.h"

enum { MAX_IDLE_LOGINS = 64 };
/* Milliseconds. Redis starts to answer BUSY after 5 s, which is also the default --timeout. A node
 * that runs a script gets the grace, so that its BUSY comes first. */
enum { IDLE_TIMEOUT = 5000, SCRIPT_GRACE = 500, QUICK_PROBE_EVERY = 250 };

static void probe(struct worker *worker, uint16_t node, enum lane lane)
{
	struct login *login = login_get(worker, NO_TEXT, false);
	struct link *link = link_if_open(login, node, lane);

	/* After a partition, a new connection is through long before an old one retransmits. */
	if (link && lane == LANE_QUICK_PROBE && link->first &&
	    (link->unsent || !stream_is_acknowledged(&link->stream)))
		link_close(link, "replaced", NO_TEXT);
	link = link_shared(worker, login, node, lane);
	if (!link->first)
		link_send(link, LITERAL("*1\r\n$4\r\nPING\r\n"), 1);
	login_release(login);
}

/* Why a link that was just attached may not connect, or 0. */
static int find_obstacle(const struct link *link)
{
	const struct budget *budget = &link->worker->hub->budget;
	const struct node *node = link_node(link);

	if (node->hung && link->lane < LANE_PROBE)
		return LINK_NODE_HUNG;
	if (!link->owner)
		return budget_is_spent(budget) ? EMFILE : 0;
	if (node->private_links > budget->ports ||
	    (link->owner->count > budget->reserved && budget->by_clients > budget->for_clients))
		return LINK_OVER_BUDGET;
	return 0;
}

static struct link *link_new(struct worker *worker, struct login *login, uint16_t node,
			     enum lane lane)
{
	struct link *link = g_new(struct link, 1);

	*link = (struct link){
		.worker = worker, .login = login_hold(login), .node = node, .lane = lane
	};
	login->link_count++;
	LIST_INSERT_HEAD(&worker->links, link, among_all);
	count(&worker->stats.node_connections, 1);
	return link;
}

static struct link *link_start(struct link *link, enum link_use use, struct link_owner *owner)
{
	struct worker *worker = link->worker;
	struct node *node = link_node(link);
	struct text greeting = bytes_text(link->login->greeting);

	link_attach(link, use, owner);
	link->error = find_obstacle(link);
	link_connect(link);
	link->greeting = greeting.size;
	if (link->greeting)
		link_send(link, greeting, !!link->login->auth_size + link->login->resp3);
	if (link->error == LINK_NODE_HUNG &&
	    worker->loop.now - node->quick_probe_at >= QUICK_PROBE_EVERY) {
		node->quick_probe_at = worker->loop.now;
		probe(worker, link->node, LANE_QUICK_PROBE);
	}
	return link;
}

struct link *link_open_shared(struct worker *worker, struct login *login, uint16_t node,
			      enum lane lane)
{
	if ((node + 1U) * LANE_COUNT > login->shared->len)
		g_ptr_array_set_size(login->shared, (node + 1) * LANE_COUNT);
	return link_start(link_new(worker, login, node, lane), LINK_SHARED, NULL);
}

struct link *link_private(struct worker *worker, struct link_owner *owner, struct login *login,
			  uint16_t node, enum link_use use)
{
	struct link *link = LIST_FIRST(&login->spare);

	while (link && link->node != node)
		link = LIST_NEXT(link, among_private);
	if (!link)
		return link_start(link_new(worker, login, node, LANE_PLAIN), use, owner);
	link_detach(link);
	link_attach(link, use, owner);
	return link;
}

/* Links outlive their last client for a while, for programs that connect for each job. */
static bool is_needless(const struct link *link)
{
	const struct worker *worker = link->worker;
	bool unused = link->login->users == link->login->link_count;

	if (link->first || link->owner)
		return false;
	if (link_node(link)->hung || budget_is_tight(&worker->hub->budget) ||
	    (unused && g_hash_table_size(worker->logins) > MAX_IDLE_LOGINS))
		return true;
	return (unused || link->use == LINK_SPARE || link->lane != LANE_PLAIN) &&
	       worker->loop.now - link->active_at > IDLE_TIMEOUT;
}

/* For a link that has waited half of --timeout. From then on the node is probed, to tell a node
 * that hangs from one that is alive, and runs a long script or has lost only this link. */
static void review_silent(struct link *link)
{
	struct worker *worker = link->worker;
	struct node *node = link_node(link);
	int64_t now = worker->loop.now, timeout = worker->options->timeout;
	bool alive = now - node->heard_at <= timeout / 2;
	bool runs_script = link->first->fencing == FENCED &&
			   (link->lane != LANE_PLAIN || link->owner) &&
			   link->unsent != link->first && stream_is_acknowledged(&link->stream);

	if (runs_script)
		node->grace_until = now + SCRIPT_GRACE;
	if (now - link->active_at <= timeout + (now < node->grace_until ? SCRIPT_GRACE : 0) ||
	    (runs_script && alive)) {
		probe(worker, link->node, LANE_PROBE);
		return;
	}
	node->hung |= !alive;
	link_fail(link, "it did not answer within --timeout");
}

static bool is_given_up(const struct node *node)
{
	return !node->member || (node->known.failed && !node->known.slot_count);
}

static void review(struct link *link)
{
	const struct worker *worker = link->worker;
	const struct node *node = link_node(link);
	bool has_no_timeout = link->patient || link->use == LINK_SUBSCRIBED;

	if (is_given_up(node) || (node->known.failed && has_no_timeout))
		link_close(link, "the cluster has given it up", NO_TEXT);
	else if (link->first && !link->paused && !link_is_blocked(link) &&
		 worker->loop.now - link->active_at > worker->options->timeout / 2)
		review_silent(link);
	else if (is_needless(link))
		link_close(link, "idle", NO_TEXT);
}

/* A node hangs up on a user that is deleted. New links show whether that is what happened. */
static void recheck_login(void *greeting, void *value, void *data)
{
	struct login *login = value;
	struct worker *worker = data;

	if (!login->cut_off || login->users == login->link_count)
		return;
	login->cut_off = false;

	uint16_t first = routes_pick(&worker->routes, NO_NODE, worker->loop.now);
	uint16_t second = routes_pick(&worker->routes, first, worker->loop.now);

	if (first != NO_NODE && !worker->routes.nodes[first].hung)
		link_shared(worker, login, first, LANE_PLAIN);
	if (second != NO_NODE && !worker->routes.nodes[second].hung)
		link_shared(worker, login, second, LANE_PLAIN);
}

/* Closing one link may close others, so the list is copied first. */
void links_review(struct worker *worker)
{
	g_autoptr(GPtrArray) links = g_ptr_array_new();
	struct link *link;

	LIST_FOREACH(link, &worker->links, among_all)
		g_ptr_array_add(links, link);
	for (guint i = 0; i < links->len; i++)
		if (link_is_open(links->pdata[i]))
			review(links->pdata[i]);
	for (uint32_t i = 0; i < worker->routes.node_count; i++) {
		struct node *node = &worker->routes.nodes[i];

		node->hung &= !is_given_up(node);
		if (node->hung)
			probe(worker, i, LANE_PROBE);
	}
	g_hash_table_foreach(worker->logins, recheck_login, worker);
}

void links_close_all(struct worker *worker)
{
	while (!LIST_EMPTY(&worker->links))
		link_close(LIST_FIRST(&worker->links), "the gateway is stopping", NO_TEXT);
	links_flush(worker);
}
