#include "gateway/upstream.h"

#include <unistd.h>

#include "base/log.h"

enum { MAX_SPARE_UPSTREAMS = 256 };

/* `change` is 1 or -1. A client's first upstreams are paid for when it is admitted. */
static void account(struct upstream *upstream, int change)
{
	struct budget *budget = &upstream->worker->shared->budget;
	struct upstream_owner *owner = upstream->owner;

	if (!owner) {
		budget->by_gateway += change;
		upstream->login->spare_count += upstream->use == UPSTREAM_SPARE ? change : 0;
		return;
	}
	upstream_node(upstream)->private_upstreams += change;
	if ((change > 0 ? owner->count++ : --owner->count) >= budget->reserved) {
		budget->by_clients += change;
		budget->extras += change;
	}
}

void upstream_attach(struct upstream *upstream, enum upstream_use use, struct upstream_owner *owner)
{
	upstream->use = use;
	upstream->owner = owner;
	if (owner)
		LIST_INSERT_HEAD(&owner->upstreams, upstream, among_private);
	else if (use == UPSTREAM_SPARE)
		LIST_INSERT_HEAD(&upstream->login->spare, upstream, among_private);
	else
		upstream->login->upstreams->pdata[upstream->node * LANE_COUNT + upstream->lane] =
			upstream;
	account(upstream, 1);
}

void upstream_detach(struct upstream *upstream)
{
	account(upstream, -1);
	if (upstream->use == UPSTREAM_SHARED)
		upstream->login->upstreams->pdata[upstream->node * LANE_COUNT + upstream->lane] =
			nullptr;
	else
		LIST_REMOVE(upstream, among_private);
	upstream->owner = nullptr;
}

void upstream_enqueue(struct upstream *upstream, struct part *part)
{
	if (upstream->first) {
		upstream->last->next = part;
	} else {
		upstream->first = part;
		upstream->active_at = upstream->worker->loop.now;
	}
	upstream->last = part;
	if (!upstream->unsent)
		upstream->unsent = part;
	upstream_schedule(upstream);
}

struct part *upstream_send(struct upstream *upstream, struct text wire, uint32_t replies)
{
	struct part *part = pool_take(LONE_PART_SIZE);

	*part = (struct part){ .wire = wire, .replies = replies, .node = upstream->node };
	upstream_enqueue(upstream, part);
	return part;
}

void upstream_resume(struct upstream *upstream)
{
	upstream->paused = false;
	upstream->active_at = upstream->resumed_at = upstream->worker->loop.now;
	upstream_schedule(upstream);
}

void upstream_close(struct upstream *upstream, const char *reason, struct text refusal)
{
	struct worker *worker = upstream->worker;

	if (!upstream_is_open(upstream))
		return;
	if (!upstream->error)
		stream_close(&upstream->stream);
	upstream->stream.fd = -1;
	if (upstream->owner)
		worker->listener->closing(upstream);
	upstream_detach(upstream);
	LIST_REMOVE(upstream, among_all);
	LIST_INSERT_HEAD(&worker->closed_upstreams, upstream, among_all);
	count(&worker->stats.node_connections, -1);

	/* A node runs no command that it has not received whole, but a part may hold several. */
	for (bool sent = true; upstream->first; upstream_drop_first(upstream)) {
		struct part *part = upstream->first;
		bool begun = part == upstream->unsent && upstream->sent;

		sent &= part != upstream->unsent;
		if (part->fencing == ECHO_FENCE && upstream->login->echo == ECHO_DENIED)
			upstream->login->echo = ECHO_UNTRIED;
		if (part->request)
			worker->listener->lost(part, sent || begun, reason, refusal);
	}
	upstream->unsent = nullptr;
}

void upstream_fail(struct upstream *upstream, const char *reason)
{
	struct worker *worker = upstream->worker;
	struct node_state *node = upstream_node(upstream);

	if (upstream->first && upstream->lane < LANE_PROBE) {
		if (worker->loop.now >= node->suspect_until) {
			log_warning("lost %s: %s", show_node(&node->known).text, reason);
			node->down_since = worker->loop.now;
		}
		node->suspect_until = worker->loop.now + 2 * worker->options->timeout;
		count(&worker->stats.node_failures, 1);
	}
	request_refresh(worker->shared, &worker->shared->topology_stale);
	upstream_close(upstream, reason, NO_TEXT);
}

void upstream_release(struct upstream *upstream)
{
	if (!upstream_is_open(upstream))
		return;
	if (upstream->first || upstream->tainted || upstream->use != UPSTREAM_BORROWED ||
	    upstream->login->spare_count == MAX_SPARE_UPSTREAMS ||
	    budget_is_tight(&upstream->worker->shared->budget)) {
		upstream_close(upstream, "the client has gone", NO_TEXT);
		return;
	}
	upstream_detach(upstream);
	upstream->blocking = false;
	upstream_attach(upstream, UPSTREAM_SPARE, nullptr);
}
