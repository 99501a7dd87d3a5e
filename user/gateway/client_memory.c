#include "gateway/client_memory.h"

#include "gateway/keyspace.h"
#include "gateway/request.h"
#include "gateway/transaction.h"

static size_t arriving_on(const struct upstream *upstream, const struct client *client)
{
	const struct redis_request *request =
		upstream && upstream->first ? upstream->first->request : nullptr;

	return request && request->client == client ? upstream->input.capacity : 0;
}

size_t client_memory(const struct client *client)
{
	size_t size = client->input.capacity + client->output.capacity + transaction_size(client) +
		      subscriptions_size(client);
	const struct upstream *upstream;

	for (const struct redis_request *request = client->first; request; request = request->next)
		size += request_memory(request);
	for (guint i = 0; client->first && i < client->login->upstreams->len; i++)
		size += arriving_on(client->login->upstreams->pdata[i], client);
	LIST_FOREACH(upstream, &client->owned.upstreams, among_private)
		size += upstream->input.capacity + keyspace_size(upstream);
	return size;
}
