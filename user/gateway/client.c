#include "gateway/client.h"

void client_wake(struct client *client)
{
	if (client->ready)
		return;
	client->ready = true;
	TAILQ_INSERT_TAIL(&client->worker->ready, client, among_ready);
}

void client_set_login(struct client *client, struct login *login)
{
	login_release(client->login);
	client->login = login;
}

void client_drop(struct client *client)
{
	count(&client->worker->stats.clients_dropped, !client->quitting);
	client->quitting = true;
	client_wake(client);
}

struct link *client_find_link(const struct client *client, enum link_use use, uint16_t node)
{
	struct link *link;

	LIST_FOREACH(link, &client->owned.links, among_private)
		if (link->use == use && (node == NO_NODE || link->node == node))
			return link;
	return NULL;
}

bool client_is_stuck(const struct client *client)
{
	return client->stuck_since &&
	       client->worker->loop.now - client->stuck_since > client->worker->options->timeout;
}

struct link *client_keep_link(struct client *client, struct login *login, enum link_use use,
			      uint16_t node)
{
	struct link *link = client_find_link(client, use, node);

	return link ? link : link_private(client->worker, &client->owned, login, node, use);
}

void client_release_links(struct client *client, enum link_use use)
{
	for (struct link *link; (link = client_find_link(client, use, NO_NODE));) {
		/* So that it does not count as lost. */
		link->answered = false;
		link_release(link);
	}
}
