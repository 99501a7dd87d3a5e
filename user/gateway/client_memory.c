#include "gateway/client_memory.h"

#include "gateway/keyspace.h"
#include "gateway/request.h"
#include "gateway/transaction.h"

static size_t arriving_on(const struct link *link, const struct client *client)
{
	const struct request *request = link && link->first ? link->first->request : NULL;

	return request && request->client == client ? link->input.capacity : 0;
}

size_t client_memory(const struct client *client)
{
	size_t size = client->input.capacity + client->output.capacity + transaction_size(client) +
		      subscriptions_size(client);
	const struct link *link;

	for (const struct request *request = client->first; request; request = request->next)
		size += request_memory(request);
	for (guint i = 0; client->first && i < client->login->shared->len; i++)
		size += arriving_on(client->login->shared->pdata[i], client);
	LIST_FOREACH(link, &client->owned.links, among_private)
		size += link->input.capacity + keyspace_size(link);
	return size;
}
