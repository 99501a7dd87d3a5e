/* Blocking questions to one node, and looking into hiredis's replies. */
#pragma once

#include <hiredis/hiredis.h>

#include "base/endpoint.h"
#include "redis/credentials.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(redisContext, redisFree)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(redisReply, freeReplyObject)

/* Every wait on the connection times out. */
redisContext *query_connect(const struct endpoint *at, const struct credentials *credentials,
			    GError **error);
/* The command is plain words. An error reply is a failure. */
redisReply *query(redisContext *redis, const char *command, GError **error);

/* Each is nullptr if `reply` is nullptr or has no such member. A map is a list of names and values.
 */
const redisReply *reply_element(const redisReply *reply, size_t index);
const redisReply *reply_field(const redisReply *reply, const char *name);
