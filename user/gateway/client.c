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

struct upstream *client_find_upstream(const struct client *client, enum upstream_use use,
				      uint16_t node)
{
	struct upstream *upstream;

	LIST_FOREACH(upstream, &client->owned.upstreams, among_private)
		if (upstream->use == use && (node == NO_NODE || upstream->node == node))
			return upstream;
	return nullptr;
}

bool client_is_stuck(const struct client *client)
{
	return client->stuck_since &&
	       client->worker->loop.now - client->stuck_since > client->worker->options->timeout;
}

struct upstream *client_keep_upstream(struct client *client, struct login *login,
				      enum upstream_use use, uint16_t node)
{
	struct upstream *upstream = client_find_upstream(client, use, node);

	return upstream ? upstream
			: upstream_private(client->worker, &client->owned, login, node, use);
}

void client_release_upstreams(struct client *client, enum upstream_use use)
{
	for (struct upstream *upstream; (upstream = client_find_upstream(client, use, NO_NODE));) {
		/* So that it does not count as lost. */
		upstream->answered = false;
		upstream_release(upstream);
	}
}
