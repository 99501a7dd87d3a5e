#include "gateway/dispatch.h"

#include "gateway/order.h"
#include "gateway/session.h"
#include "gateway/transaction.h"
#include "gateway/unknown.h"

#define UNREACHABLE "ERR the gateway cannot reach any node of the cluster"

static bool has_right_arity(const struct command_spec *spec, const struct redis_call *call)
{
	return spec->arity > 0 ? call->count == (uint32_t)spec->arity
			       : call->count >= (uint32_t)-spec->arity;
}

/* A web page can make a browser post lines to a local port. Redis hangs up on these too. */
static bool looks_like_http(const struct redis_call *call)
{
	return text_is(call_argument(call, 0), "post") || text_is(call_argument(call, 0), "host:");
}

static bool refuse_unauthenticated(struct client *client)
{
	if (client->admission == ADMISSION_UNREACHABLE) {
		client->admission = ADMISSION_UNKNOWN;
		put_error(client_reply(client), UNREACHABLE);
	} else {
		put_error(client_reply(client), "NOAUTH Authentication required.");
	}
	return true;
}

static bool needs_admission(const struct command_spec *spec, const struct redis_call *call)
{
	if (spec && spec->handle == handle_hello)
		return !hello_has_auth(call);
	return !spec || !(spec->flags & COMMAND_BEFORE_AUTH);
}

static bool run(struct client *client, struct redis_call *call)
{
	const struct command_spec *spec =
		catalog_find(client->worker->catalog, call_argument(call, 0), call);

	if (!spec && looks_like_http(call))
		return client->quitting = true;
	if (!spec)
		spec = renamed_spec(client, call);
	client->command = spec ? spec->number : OTHER_COMMAND;
	if (client->admission != ADMISSION_GRANTED && needs_admission(spec, call))
		return client->admission == ADMISSION_UNKNOWN ? session_ask_admission(client)
							      : refuse_unauthenticated(client);
	if (!spec)
		return handle_unknown(client, spec, call);
	if (!has_right_arity(spec, call)) {
		transaction_mark_invalid(client);
		put_error(client_reply(client), "ERR wrong number of arguments for '%s' command",
			  spec->name);
		return true;
	}
	if (client->transaction && transaction_is_open(client) &&
	    !(spec->flags & COMMAND_IMMEDIATE))
		return transaction_queue(client, spec, call);
	if (client->subscriptions && !client->login->resp3 && !(spec->flags & COMMAND_SUBSCRIBED)) {
		put_error(client_reply(client),
			  "ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / "
			  "QUIT / RESET are allowed in this context",
			  spec->name);
		return true;
	}
	if (!spec->handle(client, spec, call))
		return false;
	if (!(spec->flags & COMMAND_READS)) {
		client->up_to_last_write = client->queued;
		client->behind_write |= !!client->queued;
	}
	return true;
}

/* Like Redis, the parser limits the size of requests before login. A client that may need no
 * password is not refused for that until a node has been asked. */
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
	struct redis_call call;
	enum scan_result result = request_read(&worker->reader, &client->scan, &client->input,
					       client->admission != ADMISSION_GRANTED, &call);

	if (result == SCAN_PARTIAL) {
		client->needs_input = true;
	} else if (result == SCAN_INVALID) {
		refuse_malformed(client, worker->reader.problem);
	} else if (!call.count || run(client, &call)) {
		request_consume(&worker->reader, &client->input, &call);
		count(&worker->stats.commands[client->command].calls, !!call.count);
		client->needs_input = !buffer_size(&client->input);
	} else {
		client->held = true;
	}
}
