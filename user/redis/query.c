#include "redis/query.h"

enum { SILENCE_MILLISECONDS = 2000 };

struct querier {
	struct connection *connection;
	redisReply *reply;
	char *loss;
};

static void on_reply(redisReply **reply, void *querier)
{
	((struct querier *)querier)->reply = g_steal_pointer(reply);
}

static void on_loss(const char *reason, bool lasting, void *data)
{
	struct querier *querier = data;

	querier->loss = querier->loss ?: g_strdup(reason);
}

static redisReply *await_reply(struct querier *querier, GError **error)
{
	while (!querier->reply && !querier->loss)
		if (!connection_wait(querier->connection, SILENCE_MILLISECONDS))
			on_loss(connection_explain_silence(querier->connection), false, querier);
	return querier->reply ? g_steal_pointer(&querier->reply)
			      : fail_null(error, "%s", querier->loss);
}

/* The node's own words are left out, since they may quote the password. */
static bool log_in(struct querier *querier, GBytes *auth, GError **error)
{
	if (!g_bytes_get_size(auth))
		return true;
	connection_send(querier->connection, auth, on_reply);

	g_autoptr(redisReply) reply = await_reply(querier, error);

	return reply &&
	       (reply->type != REDIS_REPLY_ERROR || fail(error, "it refused the password"));
}

struct querier *query_connect(const struct endpoint *at, const char *const *names,
			      const struct credentials *credentials, GError **error)
{
	g_autoptr(GBytes) auth = credentials_command(credentials, error);

	if (!auth)
		return nullptr;

	g_autoptr(Querier) querier = g_new0(struct querier, 1);

	querier->connection =
		connection_open(nullptr, at, credentials, names, on_loss, querier, error);
	return querier->connection && log_in(querier, auth, error) ? g_steal_pointer(&querier)
								   : nullptr;
}

void querier_free(struct querier *querier)
{
	g_clear_pointer(&querier->connection, connection_close);
	g_free(querier->loss);
	g_free(querier);
}

redisReply *query(struct querier *querier, const char *command, GError **error)
{
	connection_ask(querier->connection, command, on_reply);

	g_autoptr(redisReply) reply = await_reply(querier, error);

	if (reply && reply->type == REDIS_REPLY_ERROR)
		return fail_null(error, "%s", reply->str);
	return g_steal_pointer(&reply);
}

const redisReply *reply_element(const redisReply *reply, size_t index)
{
	return reply && reply->type == REDIS_REPLY_ARRAY && index < reply->elements
		       ? reply->element[index]
		       : nullptr;
}

const redisReply *reply_field(const redisReply *reply, const char *name)
{
	for (size_t i = 0; reply_element(reply, i); i += 2)
		if (!g_strcmp0(reply_element(reply, i)->str, name))
			return reply_element(reply, i + 1);
	return nullptr;
}
