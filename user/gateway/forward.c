#include "gateway/forward.h"

#include "gateway/order.h"
#include "gateway/read.h"

void forward_send(struct redis_request *request)
{
	uint16_t node = request_node(request);

	if (node != NO_NODE)
		request_send_on(request, request_upstream(request, node));
}

void forward_reply(struct redis_request *request, struct part *part, struct io_frame *frame)
{
	if (*frame->data == '-') {
		struct redirect redirect =
			request_redirect(request, part, request->slot, frame_text(frame));

		request->asked = redirect.asked;
		if (redirect.kind != REDIRECT_NONE)
			return;
	}
	frame_keep(frame, &request->reply);
}

/* A short command and its reply lie in the request's own block, which saves two cache misses. */
struct room {
	char reply[128], command[128];
};

static_assert(sizeof(struct redis_request) + sizeof(struct room) <= 512, "the next size is 1024");

INLINE bool forward(struct client *client, const struct command_spec *spec, struct redis_call *call,
		    const struct request_kind *kind, uint32_t read_modes)
{
	struct keys_found keys = find_keys(spec, call);
	bool writes = !(spec->flags & COMMAND_READS);
	bool alone = kind->waits || call->frame.size > LARGEST_SHARED_REQUEST;

	if (keys.scattered) {
		client_refuse_crossslot(client, "");
		return true;
	}
	if (alone && !order_take_turn(client))
		return false;
	if (keys.slot != NO_SLOT) {
		if (order_conflicts(client, keys.slot, writes))
			return false;
		if (keys.several)
			order_note_multi_key(client, keys.slot, writes);
		__builtin_prefetch(&client->worker->routes.owners[keys.slot]);
		note_slot(&client->worker->stats, keys.slot);
	}

	struct redis_request *request = request_new(client, kind, sizeof(struct room));
	struct room *room = request->state;

	request->command =
		(struct buffer){ room->command, .capacity = sizeof(room->command), true };
	request->reply = (struct buffer){ room->reply, .capacity = sizeof(room->reply), true };
	request->slot = keys.slot;
	request->alone = alone;
	request->blocking = kind->waits;
	request->read_modes = read_modes;
	frame_keep(&call->frame, &request->command);
	request_launch(request);
	return true;
}

bool forward_as(struct client *client, const struct command_spec *spec, struct redis_call *call,
		const struct request_kind *kind)
{
	return forward(client, spec, call, kind, 0);
}

static void whole_read_send(struct redis_request *request)
{
	bool asked = request->asked != NO_NODE;
	uint16_t node = request_node(request);

	if (node == NO_NODE)
		return;
	if (asked) {
		forward_send(request);
		return;
	}
	if (read_spreads(request) && request->slot != NO_SLOT)
		node = read_node(request, node, request->slot);
	read_send(request, node, buffer_text(&request->command), 1);
}

static void whole_read_reply(struct redis_request *request, struct part *part,
			     struct io_frame *frame)
{
	if (*frame->data != '-' || part->to_replica || !read_may_miss(request, frame_text(frame)))
		forward_reply(request, part, frame);
}

static void whole_read_finish(struct redis_request *request)
{
	if (!buffer_size(&request->reply))
		read_put_miss(request, &request->reply);
}

/* Not inlined, to keep the usual command's path short. */
G_GNUC_NO_INLINE static bool forward_read(struct client *client, const struct command_spec *spec,
					  struct redis_call *call)
{
	static const struct request_kind kind = { whole_read_send, whole_read_reply,
						  whole_read_finish, RETRY_UNSENT };

	return forward(client, spec, call, &kind, read_modes_for(client, spec));
}

bool handle_forward(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	static const struct request_kind kind = { forward_send, forward_reply,
						  .retry = RETRY_UNSENT };

	if (spec->flags & client->worker->read_modes)
		return forward_read(client, spec, call);
	return forward(client, spec, call, &kind, 0);
}

/* XREAD and XREADGROUP block only when asked to. */
static bool may_block(const struct command_spec *spec, const struct redis_call *call)
{
	if (!g_str_has_prefix(spec->name, "xread"))
		return true;
	for (uint32_t i = 1; i < call->count; i++)
		if (text_is(call_argument(call, i), "block"))
			return true;
	return false;
}

/* A HELLO, which every user may send, goes in front in the same write. If its reply comes alone,
 * the command is really blocked; until then, a client that has stopped sending is owed a reply. */
static void blocking_send(struct redis_request *request)
{
	uint16_t node = request_node(request);

	if (node == NO_NODE)
		return;

	struct upstream *upstream = request_upstream(request, node);

	request_note_queue(request);
	request_send(request, upstream, LITERAL("*1\r\n$5\r\nHELLO\r\n"), 1)->optional = true;
	request_send_on(request, upstream);
}

static void blocking_reply(struct redis_request *request, struct part *part, struct io_frame *frame)
{
	if (part->optional)
		client_wake(request->client);
	else
		forward_reply(request, part, frame);
}

bool handle_blocking(struct client *client, const struct command_spec *spec,
		     struct redis_call *call)
{
	static const struct request_kind kind = { blocking_send, blocking_reply,
						  .retry = RETRY_UNSENT, .waits = true };

	return may_block(spec, call) ? forward_as(client, spec, call, &kind)
				     : handle_forward(client, spec, call);
}

bool handle_stateful(struct client *client, const struct command_spec *spec,
		     struct redis_call *call)
{
	if (!order_take_lane(client, LANE_DEDICATED))
		return false;
	return spec->flags & COMMAND_BLOCKS ? handle_blocking(client, spec, call)
					    : handle_forward(client, spec, call);
}

void any_node_send(struct redis_request *request)
{
	const struct worker *worker = request->client->worker;
	uint16_t first = request_node(request);
	uint16_t second = routes_pick(&worker->routes, first, worker->loop.now);

	if (first != NO_NODE)
		request_send_on(request, request_upstream(request, first));
	if (second != NO_NODE && !request->alone)
		request_send_on(request, request_upstream(request, second));
}

void any_node_reply(struct redis_request *request, struct part *part, struct io_frame *frame)
{
	if (is_error(frame_text(frame)))
		request_fail(request, frame_text(frame));
	else if (!part->replies)
		frame_keep(frame, &request->reply);
	if (request->failed || !part->replies)
		request_finish(request);
}

bool handle_any_node(struct client *client, const struct command_spec *spec,
		     struct redis_call *call)
{
	static const struct request_kind kind = { any_node_send, any_node_reply,
						  .retry = RETRY_ALWAYS };
	bool alone = call->frame.size > LARGEST_SHARED_REQUEST;

	if (alone && !order_take_turn(client))
		return false;

	struct redis_request *request = request_new(client, &kind, 0);

	request->alone = alone;
	frame_keep(&call->frame, &request->command);
	request_launch(request);
	return true;
}

bool handle_unsupported(struct client *client, const struct command_spec *spec,
			struct redis_call *call)
{
	struct text word = spec->flags & COMMAND_SUBCOMMANDS && call->count > 1
				   ? call_argument(call, 1)
				   : LITERAL("");

	count(&client->worker->stats.unsupported_commands, 1);
	put_error(client_reply(client),
		  "ERR the gateway does not support '%s%s%.*s'; send it to a node directly",
		  spec->name, word.size ? "|" : "", (int)MIN(word.size, 64), word.data);
	return true;
}
