#include "redis/query.h"

static const struct timeval timeout = { .tv_sec = 2 };

/* The node's own words are left out, since they may quote the password. */
static bool log_in(redisContext *redis, GBytes *auth, GError **error)
{
	g_autoptr(redisReply) reply = nullptr;

	if (!g_bytes_get_size(auth))
		return true;
	redisAppendFormattedCommand(redis, g_bytes_get_data(auth, nullptr), g_bytes_get_size(auth));
	if (redisGetReply(redis, (void **)&reply) != REDIS_OK)
		return fail(error, "%s", redis->errstr);
	return reply->type != REDIS_REPLY_ERROR || fail(error, "it refused the password");
}

redisContext *query_connect(const struct endpoint *at, const struct credentials *credentials,
			    GError **error)
{
	g_autoptr(GBytes) auth = credentials_command(credentials, error);

	if (!auth)
		return nullptr;

	g_autoptr(redisContext) redis =
		redisConnectWithTimeout(show_address(&at->address).text, at->port, timeout);

	if (!redis || redis->err || redisSetTimeout(redis, timeout) != REDIS_OK)
		return fail_null(error, "%s", redis ? redis->errstr : "out of memory");
	return log_in(redis, auth, error) ? g_steal_pointer(&redis) : nullptr;
}

redisReply *query(redisContext *redis, const char *command, GError **error)
{
	g_auto(GStrv) words = g_strsplit(command, " ", -1);
	g_autoptr(redisReply) reply =
		redisCommandArgv(redis, (int)g_strv_length(words), (const char **)words, nullptr);

	if (reply && reply->type != REDIS_REPLY_ERROR)
		return g_steal_pointer(&reply);
	return fail_null(error, "%s", reply ? reply->str : redis->errstr);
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
