#include "gateway/unknown.h"

#include "gateway/forward.h"
#include "gateway/order.h"
#include "gateway/transaction.h"

enum { MAX_QUOTED = 128 };

struct name_lookup {
	struct buffer name;
	bool found;
};

/* nullptr if no command can have that name. */
static char *name_in_lower_case(struct text name)
{
	if (name.size > MAX_COMMAND_NAME || memchr(name.data, '|', name.size) ||
	    memchr(name.data, '\0', name.size))
		return nullptr;
	return g_ascii_strdown(name.data, (gssize)name.size);
}

const struct command_spec *renamed_spec(const struct client *client, const struct redis_call *call)
{
	g_autofree char *name = name_in_lower_case(call_argument(call, 0));
	const char *usual = name ? g_hash_table_lookup(client->worker->renamed, name) : nullptr;

	return usual ? catalog_find(client->worker->catalog, (struct text){ usual, strlen(usual) },
				    call)
		     : nullptr;
}

/* The reply is a list of one command, whose usual name comes first. */
static void lookup_reply(struct redis_request *request, struct part *part, struct io_frame *frame)
{
	struct worker *worker = request->client->worker;
	struct name_lookup *lookup = request->state;
	struct text reply = frame_text(frame);
	bool listed = token_next(&reply).type == '*' && token_next(&reply).number > 0;
	struct text usual = token_next(&reply).text;

	lookup->found = listed && catalog_find(worker->catalog, usual, nullptr);
	if (lookup->found) {
		g_hash_table_insert(worker->renamed, name_in_lower_case(buffer_text(&lookup->name)),
				    g_strndup(usual.data, usual.size));
	} else if (listed || is_error(frame_text(frame))) {
		request_refresh(worker->shared, &worker->shared->catalog_stale);
		if (listed && request_try_again(request, false))
			return;
	}
	request_finish(request);
}

static void lookup_finish(struct redis_request *request)
{
	request->client->found_unknown = !((struct name_lookup *)request->state)->found;
	buffer_clear(&request->reply);
}

static void look_up(struct client *client, struct text name)
{
	static const struct request_kind kind = { any_node_send, lookup_reply, lookup_finish,
						  RETRY_ALWAYS, .buffers = 1 };
	struct redis_request *request = request_new(client, &kind, sizeof(struct name_lookup));
	struct name_lookup *lookup = request->state;

	request->command_number = NO_COMMAND;
	buffer_append(&lookup->name, name.data, name.size);
	put_raw(&request->command, "*3\r\n$7\r\nCOMMAND\r\n$4\r\nINFO\r\n");
	put_bulk(&request->command, name);
	request_launch(request);
}

static void put_unknown_command(struct buffer *out, const struct redis_call *call)
{
	g_autoptr(GString) arguments = g_string_new(nullptr);
	struct text name = call_argument(call, 0);

	for (uint32_t i = 1; i < call->count && arguments->len < MAX_QUOTED; i++) {
		struct text argument = call_argument(call, i);

		g_string_append_printf(arguments, "'%.*s' ",
				       (int)MIN(argument.size, MAX_QUOTED - arguments->len),
				       argument.data);
	}
	put_error(out, "ERR unknown command '%.*s', with args beginning with: %s",
		  (int)MIN(name.size, MAX_QUOTED), name.data, arguments->str);
}

bool handle_unknown(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	struct shared_state *shared = client->worker->shared;

	if (spec) {
		g_autofree char *name = g_ascii_strup(spec->name, -1);
		struct text word = call_argument(call, call->count > 1);

		request_refresh(shared, &shared->catalog_stale);
		put_error(client_reply(client), "ERR unknown subcommand '%.*s'. Try %s HELP.",
			  (int)MIN(word.size, MAX_QUOTED), word.data, name);
		return true;
	}

	g_autofree char *name = name_in_lower_case(call_argument(call, 0));

	if (name && !client->found_unknown) {
		if (order_take_turn(client))
			look_up(client, call_argument(call, 0));
		return false;
	}
	client->found_unknown = false;
	transaction_mark_invalid(client);
	put_unknown_command(client_reply(client), call);
	return true;
}
