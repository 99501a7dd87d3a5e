/* Blocking questions to one node, and looking into hiredis's replies. */
#pragma once

#include "redis/connection.h"

struct querier;

/* Every wait on the connection times out. `names` are as for connection_open(). */
struct querier *query_connect(const struct endpoint *at, const char *const *names,
			      const struct credentials *credentials, GError **error);
void querier_free(struct querier *querier);
typedef struct querier Querier;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Querier, querier_free)
/* The command is plain words. An error reply is a failure. */
redisReply *query(struct querier *querier, const char *command, GError **error);

/* Each is nullptr if `reply` is nullptr or has no such member. A map is a list of names and values.
 */
const redisReply *reply_element(const redisReply *reply, size_t index);
const redisReply *reply_field(const redisReply *reply, const char *name);
