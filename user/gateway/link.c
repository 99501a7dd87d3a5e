#include "gateway/link.h"

#include <unistd.h>

#include "base/log.h"

enum { MAX_SPARE_LINKS = 256 };

/* `change` is 1 or -1. A client's first links are paid for when it is admitted. */
static void account(struct link *link, int change)
{
	struct budget *budget = &link->worker->hub->budget;
	struct link_owner *owner = link->owner;

	if (!owner) {
		budget->by_gateway += change;
		link->login->spare_count += link->use == LINK_SPARE ? change : 0;
		return;
	}
	link_node(link)->private_links += change;
	if ((change > 0 ? owner->count++ : --owner->count) >= budget->reserved)
		budget->by_clients += change;
}

void link_attach(struct link *link, enum link_use use, struct link_owner *owner)
{
	link->use = use;
	link->owner = owner;
	if (owner)
		LIST_INSERT_HEAD(&owner->links, link, among_private);
	else if (use == LINK_SPARE)
		LIST_INSERT_HEAD(&link->login->spare, link, among_private);
	else
		link->login->shared->pdata[link->node * LANE_COUNT + link->lane] = link;
	account(link, 1);
}

void link_detach(struct link *link)
{
	account(link, -1);
	if (link->use == LINK_SHARED)
		link->login->shared->pdata[link->node * LANE_COUNT + link->lane] = NULL;
	else
		LIST_REMOVE(link, among_private);
	link->owner = NULL;
}

void link_enqueue(struct link *link, struct part *part)
{
	if (link->first) {
		link->last->next = part;
	} else {
		link->first = part;
		link->active_at = link->worker->loop.now;
	}
	link->last = part;
	if (!link->unsent)
		link->unsent = part;
	link_schedule(link);
}

struct part *link_send(struct link *link, struct text wire, uint32_t replies)
{
	struct part *part = pool_take(LONE_PART_SIZE);

	*part = (struct part){ .wire = wire, .replies = replies, .node = link->node };
	link_enqueue(link, part);
	return part;
}

void link_resume(struct link *link)
{
	link->paused = false;
	link->active_at = link->resumed_at = link->worker->loop.now;
	link_schedule(link);
}

void link_close(struct link *link, const char *reason, struct text refusal)
{
	struct worker *worker = link->worker;

	if (!link_is_open(link))
		return;
	if (!link->error)
		close(link->stream.fd);
	link->stream.fd = -1;
	if (link->owner)
		worker->listener->closing(link);
	link_detach(link);
	LIST_REMOVE(link, among_all);
	LIST_INSERT_HEAD(&worker->closed_links, link, among_all);
	count(&worker->stats.node_connections, -1);

	/* A node runs no command that it has not received whole, but a part may hold several. */
	for (bool sent = true; link->first; link_drop_first(link)) {
		struct part *part = link->first;
		bool begun = part == link->unsent && link->sent;

		sent &= part != link->unsent;
		if (part->fencing == ECHO_FENCE && link->login->echo == ECHO_DENIED)
			link->login->echo = ECHO_UNTRIED;
		if (part->request)
			worker->listener->lost(part, sent || begun, reason, refusal);
	}
	link->unsent = NULL;
}

void link_fail(struct link *link, const char *reason)
{
	struct worker *worker = link->worker;
	struct node *node = link_node(link);

	if (link->first && link->lane < LANE_PROBE) {
		if (worker->loop.now >= node->suspect_until) {
			log_warning("lost %s: %s", show_node(&node->known).text, reason);
			node->down_since = worker->loop.now;
		}
		node->suspect_until = worker->loop.now + 2 * worker->options->timeout;
		count(&worker->stats.node_failures, 1);
	}
	hub_doubt(worker->hub, &worker->hub->topology_doubted);
	link_close(link, reason, NO_TEXT);
}

void link_release(struct link *link)
{
	if (!link_is_open(link))
		return;
	if (link->first || link->tainted || link->use != LINK_BORROWED ||
	    link->login->spare_count == MAX_SPARE_LINKS ||
	    budget_is_tight(&link->worker->hub->budget)) {
		link_close(link, "the client has gone", NO_TEXT);
		return;
	}
	link_detach(link);
	link->patient = false;
	link_attach(link, LINK_SPARE, NULL);
}
