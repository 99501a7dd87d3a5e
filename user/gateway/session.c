#include "gateway/session.h"

#include "gateway/forward.h"
#include "gateway/order.h"
#include "gateway/subscriptions.h"
#include "gateway/transaction.h"

enum { MAX_CLIENT_NAME = 1024 };

static void admission_reply(struct redis_request *request, struct part *part,
			    struct io_frame *frame)
{
	if (part->replies)
		return;
	request->client->admission =
		text_starts(frame_text(frame), "-NOAUTH") ? ADMISSION_LOCKED : ADMISSION_GRANTED;
	request_finish(request);
}

static void admission_finish(struct redis_request *request)
{
	if (request->failed)
		request->client->admission = ADMISSION_UNREACHABLE;
	buffer_clear(&request->reply);
}

/* A shared upstream may date from before the cluster had a password. RESET makes the node judge it
 * as it would a new connection. */
bool session_ask_admission(struct client *client)
{
	static const struct request_kind kind = { any_node_send, admission_reply, admission_finish,
						  RETRY_ALWAYS };

	if (!order_take_turn(client))
		return false;

	struct redis_request *request = request_new(client, &kind, 0);

	put_raw(&request->command, "*1\r\n$5\r\nRESET\r\n*1\r\n$4\r\nPING\r\n");
	request->replies = 2;
	request->command_number = NO_COMMAND;
	request_launch(request);
	return false;
}

static bool is_valid_name(struct text name)
{
	bool valid = name.size <= MAX_CLIENT_NAME;

	for (size_t i = 0; valid && i < name.size; i++)
		valid = g_ascii_isgraph(name.data[i]);
	return valid;
}

static bool check_name(struct client *client, struct text name)
{
	bool valid = is_valid_name(name);

	if (name.size > MAX_CLIENT_NAME)
		put_error(client_reply(client), "ERR a client name may have %d bytes at most",
			  MAX_CLIENT_NAME);
	else if (!valid)
		put_error(
			client_reply(client),
			"ERR Client names cannot contain spaces, newlines or special characters.");
	return valid;
}

static void set_text(char **field, struct text text)
{
	g_free(*field);
	*field = text.size ? g_strndup(text.data, text.size) : nullptr;
}

static void set_name(struct client *client, struct text name)
{
	set_text(&client->name, name);
}

static void put_hello(struct buffer *out, const struct client *client)
{
	put_map(out, 7, client->login->resp3);
	put_field(out, "server", client->worker->catalog->server);
	put_field(out, "version", client->worker->catalog->version);
	put_number_field(out, "proto", client->login->resp3 ? 3 : 2);
	put_number_field(out, "id", client->id);
	put_field(out, "mode", server_mode(client->worker->options));
	put_field(out, "role", "master");
	put_string(out, "modules");
	put_header(out, '*', 0);
}

/* A WATCH, or other state on an upstream, was made under the old login and cannot follow. */
static void change_login(struct client *client, struct login *login)
{
	if (login != client->login) {
		transaction_break_watch(client);
		client_release_upstreams(client, UPSTREAM_DEDICATED);
	}
	client_set_login(client, login);
}

struct attempt {
	struct buffer name;
	bool hello, renames;
};

static void attempt_finish(struct redis_request *request)
{
	const struct attempt *attempt = request->state;
	struct client *client = request->client;

	if (request->failed)
		return;
	change_login(client, login_hold(request->login));
	client->admission = ADMISSION_GRANTED;
	if (attempt->renames)
		set_name(client, buffer_text(&attempt->name));
	if (attempt->hello) {
		buffer_clear(&request->reply);
		put_hello(&request->reply, client);
	}
}

/* A node checks every AUTH, on an upstream that already has those very credentials, so that neither
 * outcome changes anything for the clients who share it. nullptr if the client has had its answer.
 */
static struct redis_request *new_attempt(struct client *client, const struct redis_call *call,
					 uint32_t first, uint32_t words, bool resp3)
{
	static const struct request_kind kind = { any_node_send, any_node_reply, attempt_finish,
						  RETRY_ALWAYS, .buffers = 1 };

	if (client->subscriptions || call->frame.size > MAX_INLINE) {
		put_error(client_reply(client), client->subscriptions
							? "ERR unsubscribe before logging in again"
							: "ERR the credentials are too long");
		return nullptr;
	}

	struct redis_request *request = request_new(client, &kind, sizeof(struct attempt));

	put_header(&request->command, '*', 1 + words);
	put_string(&request->command, "AUTH");
	for (uint32_t i = first; i < first + words; i++)
		put_bulk(&request->command, call_argument(call, i));
	login_release(request->login);
	request->login = login_get(client->worker, buffer_text(&request->command), resp3);
	return request;
}

bool handle_auth(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	if (call->count > 3) {
		put_error(client_reply(client), "ERR syntax error");
		return true;
	}
	if (!order_take_turn(client))
		return false;

	struct redis_request *request =
		new_attempt(client, call, 1, call->count - 1, client->login->resp3);

	if (request)
		request_launch(request);
	return true;
}

/* Where each option's value is, or 0. */
struct hello_options {
	uint32_t auth, name, unknown;
};

static struct hello_options parse_hello(const struct redis_call *call)
{
	struct hello_options options = { 0 };

	for (uint32_t i = 2; i < call->count && !options.unknown; i++) {
		if (text_is(call_argument(call, i), "auth") && i + 2 < call->count) {
			options.auth = i + 1;
			i += 2;
		} else if (text_is(call_argument(call, i), "setname") && i + 1 < call->count) {
			options.name = ++i;
		} else {
			options.unknown = i;
		}
	}
	return options;
}

bool hello_has_auth(const struct redis_call *call)
{
	return parse_hello(call).auth;
}

static bool check_hello(struct client *client, const struct redis_call *call,
			const struct hello_options *options, uint64_t *version)
{
	struct text unknown = call_argument(call, options->unknown);

	if (call->count > 1 && !text_to_number(call_argument(call, 1), version))
		put_error(client_reply(client),
			  "ERR Protocol version is not an integer or out of range");
	else if (*version != 2 && *version != 3)
		put_error(client_reply(client), "NOPROTO unsupported protocol version");
	else if (options->unknown)
		put_error(client_reply(client), "ERR Syntax error in HELLO option '%.*s'",
			  (int)MIN(unknown.size, 64), unknown.data);
	else
		return !options->name || check_name(client, call_argument(call, options->name));
	return false;
}

bool handle_hello(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	struct hello_options options = parse_hello(call);
	struct text name = call_argument(call, options.name);
	uint64_t version = client->login->resp3 ? 3 : 2;

	if (!order_take_turn(client))
		return false;
	if (!check_hello(client, call, &options, &version))
		return true;
	if (!options.auth) {
		change_login(client,
			     login_get(client->worker, login_auth(client->login), version == 3));
		if (options.name)
			set_name(client, name);
		put_hello(client_reply(client), client);
		return true;
	}

	struct redis_request *request = new_attempt(client, call, options.auth, 2, version == 3);

	if (request) {
		struct attempt *attempt = request->state;

		*attempt = (struct attempt){ .hello = true, .renames = options.name };
		buffer_append(&attempt->name, name.data, name.size);
		request_launch(request);
	}
	return true;
}

bool handle_ok(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	put_raw(client_reply(client), "+OK\r\n");
	return true;
}

bool handle_quit(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	client->quitting = true;
	return handle_ok(client, spec, call);
}

bool handle_reset(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	if (!order_take_turn(client))
		return false;
	transaction_end(client);
	subscriptions_end(client);
	client_release_upstreams(client, UPSTREAM_DEDICATED);
	set_name(client, NO_TEXT);
	client_set_login(client, login_get(client->worker, NO_TEXT, false));
	client->admission = ADMISSION_UNKNOWN;
	put_raw(client_reply(client), "+RESET\r\n");
	return true;
}

bool handle_ping(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	struct buffer *out = client_reply(client);
	bool as_message = client->subscriptions && !client->login->resp3;

	if (call->count > 2) {
		put_error(out, "ERR wrong number of arguments for 'ping' command");
		return true;
	}
	if (as_message)
		put_raw(out, "*2\r\n$4\r\npong\r\n");
	if (call->count == 2)
		put_bulk(out, call_argument(call, 1));
	else
		put_raw(out, as_message ? "$0\r\n\r\n" : "+PONG\r\n");
	return true;
}

bool handle_echo(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	put_bulk(client_reply(client), call_argument(call, 1));
	return true;
}

bool handle_select(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	if (text_is(call_argument(call, 1), "0"))
		return handle_ok(client, spec, call);
	put_error(client_reply(client), "ERR DB index is out of range; the gateway has only 0");
	return true;
}

bool handle_client_id(struct client *client, const struct command_spec *spec,
		      struct redis_call *call)
{
	put_header(client_reply(client), ':', client->id);
	return true;
}

bool handle_client_getname(struct client *client, const struct command_spec *spec,
			   struct redis_call *call)
{
	if (client->name)
		put_string(client_reply(client), client->name);
	else
		put_null(client_reply(client), client->login->resp3);
	return true;
}

bool handle_client_setname(struct client *client, const struct command_spec *spec,
			   struct redis_call *call)
{
	if (!check_name(client, call_argument(call, 2)))
		return true;
	set_name(client, call_argument(call, 2));
	return handle_ok(client, spec, call);
}

/* Libraries send this unasked, so a value that would not do as a name is just not kept. */
bool handle_client_setinfo(struct client *client, const struct command_spec *spec,
			   struct redis_call *call)
{
	struct text value = call_argument(call, 3);

	if (text_is(call_argument(call, 2), "lib-name") && is_valid_name(value))
		set_text(&client->library, value);
	else if (text_is(call_argument(call, 2), "lib-ver") && is_valid_name(value))
		set_text(&client->library_version, value);
	return handle_ok(client, spec, call);
}
