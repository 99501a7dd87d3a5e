#include "gateway/forward.h"

#include "gateway/order.h"

void forward_send(struct request *request)
{
	uint16_t node = request_node(request);

	if (node != NO_NODE)
		request_send_on(request, request_link(request, node));
}

void forward_reply(struct request *request, struct part *part, struct frame *frame)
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

static const struct request_kind forwarded = { forward_send, forward_reply, .retry = RETRY_UNSENT };

/* A short command and its reply lie in the request's own block, which saves two cache misses. */
struct room {
	char reply[128], command[128];
};

/* XREAD and XREADGROUP block only when asked to. */
static bool may_block(const struct verb *verb, const struct call *call)
{
	if (!(verb->flags & VERB_BLOCKS) || !g_str_has_prefix(verb->name, "xread"))
		return verb->flags & VERB_BLOCKS;
	for (uint32_t i = 1; i < call->count; i++)
		if (text_is(call_argument(call, i), "block"))
			return true;
	return false;
}

bool handle_forward(struct client *client, const struct verb *verb, struct call *call)
{
	struct keys_found keys = verb_keys(verb, call);
	bool writes = !(verb->flags & VERB_READS), blocking = may_block(verb, call);
	bool alone = blocking || call->frame.size > LARGEST_SHARED_REQUEST;

	if (keys.scattered) {
		put_error(client_reply(client), CROSSSLOT);
		return true;
	}
	if (alone && !order_take_turn(client))
		return false;
	if (keys.slot != NO_SLOT) {
		if (order_conflicts(client, keys.slot, writes))
			return false;
		if (keys.several)
			order_note_fragile(client, keys.slot, writes);
		__builtin_prefetch(&client->worker->routes.owners[keys.slot]);
		note_slot(&client->worker->stats, keys.slot);
	}

	struct request *request = request_new(client, &forwarded, sizeof(struct room));
	struct room *room = request->state;

	request->command =
		(struct buffer){ room->command, .capacity = sizeof(room->command), true };
	request->reply = (struct buffer){ room->reply, .capacity = sizeof(room->reply), true };
	request->slot = keys.slot;
	request->alone = alone;
	request->blocking = blocking;
	frame_keep(&call->frame, &request->command);
	request_launch(request);
	return true;
}

/* If it ran, nobody knows what state it left on its link, and the catalog is out of date. */
static void unknown_reply(struct request *request, struct part *part, struct frame *frame)
{
	struct hub *hub = request->client->worker->hub;

	if (!is_error(frame_text(frame))) {
		client_find_link(request->client, LINK_BORROWED, part->node)->tainted = true;
		hub_doubt(hub, &hub->catalog_doubted);
	}
	forward_reply(request, part, frame);
}

bool handle_unknown(struct client *client, const struct verb *verb, struct call *call)
{
	static const struct request_kind kind = { forward_send, unknown_reply,
						  .retry = RETRY_UNSENT };

	if (!order_take_turn(client))
		return false;

	struct request *request = request_new(client, &kind, 0);

	request->alone = true;
	frame_keep(&call->frame, &request->command);
	request_launch(request);
	return true;
}

void any_node_send(struct request *request)
{
	const struct worker *worker = request->client->worker;
	uint16_t first = request_node(request);
	uint16_t second = routes_pick(&worker->routes, first, worker->loop.now);

	if (first != NO_NODE)
		request_send_on(request, request_link(request, first));
	if (second != NO_NODE && !request->alone)
		request_send_on(request, request_link(request, second));
}

void any_node_reply(struct request *request, struct part *part, struct frame *frame)
{
	if (is_error(frame_text(frame)))
		request_fail(request, frame_text(frame));
	else if (!part->replies)
		frame_keep(frame, &request->reply);
	if (request->failed || !part->replies)
		request_finish(request);
}

bool handle_any_node(struct client *client, const struct verb *verb, struct call *call)
{
	static const struct request_kind kind = { any_node_send, any_node_reply,
						  .retry = RETRY_ALWAYS };
	bool alone = call->frame.size > LARGEST_SHARED_REQUEST;

	if (alone && !order_take_turn(client))
		return false;

	struct request *request = request_new(client, &kind, 0);

	request->alone = alone;
	frame_keep(&call->frame, &request->command);
	request_launch(request);
	return true;
}

bool handle_unsupported(struct client *client, const struct verb *verb, struct call *call)
{
	struct text word = verb->flags & VERB_SUBCOMMANDS && call->count > 1
				   ? call_argument(call, 1)
				   : LITERAL("");

	count(&client->worker->stats.unsupported_commands, 1);
	put_error(client_reply(client),
		  "ERR the gateway does not support '%s%s%.*s'; send it to a node directly",
		  verb->name, word.size ? "|" : "", (int)MIN(word.size, 64), word.data);
	return true;
}
