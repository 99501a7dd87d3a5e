/* A connection to one node in the clear or over TLS. hiredis parses the
 * replies; Debian 12's has no TLS, so it does not carry them. */
#pragma once

#include <event2/event.h>
#include <hiredis/hiredis.h>

#include "base/endpoint.h"
#include "redis/credentials.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(redisReply, freeReplyObject)

struct connection;

/* Both run only from the loop, or from connection_wait(), and may close the connection. The first
 * may steal the reply. After the second nothing more is called; `lasting` means that trying again
 * will not help. */
typedef void reply_handler(redisReply **reply, void *user);
typedef void loss_handler(const char *reason, bool lasting, void *user);

/* Starts to connect. `names` are the node's own, as for credentials_tls_names(). With no
 * `base`, only connection_wait() moves it on. */
struct connection *connection_open(struct event_base *base, const struct endpoint *at,
				   const struct credentials *credentials, const char *const *names,
				   loss_handler *lost, void *user, GError **error);
void connection_close(struct connection *connection);

/* The command is in RESP. */
void connection_send(struct connection *connection, GBytes *command, reply_handler *handler);
/* The command is plain words. */
void connection_ask(struct connection *connection, const char *command, reply_handler *handler);
/* Blocks until something happens, and handles that. False if the time passes first. */
bool connection_wait(struct connection *connection, int milliseconds);
/* What to tell of a node whose answer is overdue. */
const char *connection_explain_silence(const struct connection *connection);
