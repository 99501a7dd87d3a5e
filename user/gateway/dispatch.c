#include "gateway/dispatch.h"

#include "gateway/order.h"
#include "gateway/session.h"
#include "gateway/transaction.h"
#include "gateway/unknown.h"

#define UNREACHABLE "ERR the gateway cannot reach any node of the cluster"

static bool has_right_arity(const struct verb *verb, const struct call *call)
{
	return verb->arity > 0 ? call->count == (uint32_t)verb->arity
			       : call->count >= (uint32_t)-verb->arity;
}

/* A web page can make a browser post lines to a local port. Redis hangs up on these too. */
static bool looks_like_http(const struct call *call)
{
	return text_is(call_argument(call, 0), "post") || text_is(call_argument(call, 0), "host:");
}

static bool refuse_stranger(struct client *client)
{
	if (client->admission == ADMISSION_UNREACHABLE) {
		client->admission = ADMISSION_UNKNOWN;
		put_error(client_reply(client), UNREACHABLE);
	} else {
		put_error(client_reply(client), "NOAUTH Authentication required.");
	}
	return true;
}

static bool needs_admission(const struct verb *verb, const struct call *call)
{
	if (verb && verb->handle == handle_hello)
		return !hello_has_auth(call);
	return !verb || !(verb->flags & VERB_BEFORE_AUTH);
}

static bool run(struct client *client, struct call *call)
{
	const struct verb *verb =
		catalog_find(client->worker->catalog, call_argument(call, 0), call);

	if (!verb && looks_like_http(call))
		return client->quitting = true;
	if (!verb)
		verb = renamed_verb(client, call);
	if (client->admission != ADMISSION_GRANTED && needs_admission(verb, call))
		return client->admission == ADMISSION_UNKNOWN ? session_ask_admission(client)
							      : refuse_stranger(client);
	if (!verb)
		return handle_unknown(client, verb, call);
	if (!has_right_arity(verb, call)) {
		transaction_spoil(client);
		put_error(client_reply(client), "ERR wrong number of arguments for '%s' command",
			  verb->name);
		return true;
	}
	if (client->transaction && transaction_is_open(client) && !(verb->flags & VERB_IMMEDIATE))
		return transaction_queue(client, verb, call);
	if (client->subscriptions && !client->login->resp3 && !(verb->flags & VERB_SUBSCRIBED)) {
		put_error(client_reply(client),
			  "ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / "
			  "QUIT / RESET are allowed in this context",
			  verb->name);
		return true;
	}
	return verb->handle(client, verb, call);
}

/* The tighter limits apply until a node has said that the client needs no password. */
static void refuse_malformed(struct client *client, const char *problem)
{
	if (client->admission == ADMISSION_UNKNOWN && g_str_has_prefix(problem, "unauth")) {
		session_ask_admission(client);
		return;
	}
	if (client->admission == ADMISSION_UNREACHABLE)
		put_error(client_reply(client), UNREACHABLE);
	else
		put_error(client_reply(client), "ERR Protocol error: %s", problem);
	count(&client->worker->stats.protocol_errors, 1);
	client->quitting = true;
}

void dispatch_next(struct client *client)
{
	struct worker *worker = client->worker;
	struct call call;
	enum scan_result result = request_read(&worker->reader, &client->scan, &client->input,
					       client->admission != ADMISSION_GRANTED, &call);

	if (result == SCAN_PARTIAL) {
		client->starved = true;
	} else if (result == SCAN_INVALID) {
		refuse_malformed(client, worker->reader.problem);
	} else if (!call.count || run(client, &call)) {
		request_consume(&worker->reader, &client->input, &call);
		count(&worker->stats.commands, !!call.count);
		client->starved = !buffer_size(&client->input);
	} else {
		client->held = true;
	}
}
