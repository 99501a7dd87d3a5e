#include "gateway/fanout.h"

#include "gateway/fence.h"
#include "gateway/info.h"
#include "gateway/order.h"

struct fanout {
	struct buffer merged; /* or, until there is an answer, an error that may be overlooked */
	enum merge merge;
	uint32_t flags; /* of the command's spec */
	uint32_t answers;
	uint64_t items;
};

/* A node that owns no slot matters only to a command that changes something. */
static bool is_optional(const struct fanout *fanout, const struct node_state *node)
{
	bool changes = fanout->merge == MERGE_ALL_SUCCEEDED || fanout->merge == MERGE_MAX;

	return fanout->flags & COMMAND_BEST_EFFORT || (!node->known.slot_count && !changes);
}

static void send_to(struct redis_request *request, uint16_t number)
{
	const struct fanout *fanout = request->state;
	const struct node_state *node = &request->client->worker->routes.nodes[number];
	bool optional = is_optional(fanout, node);

	if (node->known.failed && (optional || !node->known.slot_count)) {
		g_auto(Buffer) error = { 0 };

		put_error(&error,
			  "ERR node %s is down, so the command went only to the others; repeat it "
			  "when the node is back, or after CLUSTER FORGET",
			  show_node(&node->known).text);
		if (!optional)
			request_fail(request, buffer_text(&error));
		return;
	}

	struct upstream *upstream = request_upstream(request, number);

	request_send_on(request, upstream)->optional = optional;
	if (fanout->flags & COMMAND_FENCED)
		fence_add(upstream);
}

void fanout_send(struct redis_request *request)
{
	const struct fanout *fanout = request->state;
	const struct routes *routes = &request->client->worker->routes;

	for (uint32_t i = 0; i < routes->primary_count; i++)
		send_to(request, routes->primaries[i]);
	for (uint32_t i = 0; fanout->flags & COMMAND_ALL_NODES && i < routes->node_count; i++) {
		const struct node_state *node = &routes->nodes[i];

		if (node->member && !node->known.slot_count &&
		    (!node->known.primary || node->known.failed))
			send_to(request, i);
	}
}

/* The replies have one shape. Integers are combined, and the rest is taken from the first. */
static void combine(struct fanout *fanout, struct text reply)
{
	g_auto(Buffer) earlier = { 0 };

	buffer_move(&earlier, &fanout->merged);

	struct text rest = buffer_text(&earlier);

	for (struct token a; (a = token_next(&rest)).type;) {
		struct token b = token_next(&reply);

		if (a.type != ':' || b.type != ':' || a.number < 0 || b.number < 0)
			buffer_append(&fanout->merged, a.wire.data, a.wire.size);
		else if (fanout->merge == MERGE_SUM)
			put_header(&fanout->merged, ':', (uint64_t)a.number + b.number);
		else if (fanout->merge == MERGE_MIN)
			put_header(&fanout->merged, ':', MIN(a.number, b.number));
		else
			put_header(&fanout->merged, ':', MAX(a.number, b.number));
	}
}

static void replace(struct fanout *fanout, struct text reply)
{
	buffer_clear(&fanout->merged);
	buffer_append(&fanout->merged, reply.data, reply.size);
}

static void merge(struct fanout *fanout, struct text reply)
{
	struct text rest = reply;
	struct token head = token_next(&rest);

	if (!fanout->answers)
		buffer_clear(&fanout->merged);
	if (fanout->merge == MERGE_LIST && (head.type == '*' || head.type == '~')) {
		fanout->items += MAX(head.number, 0);
		buffer_append(&fanout->merged, rest.data, rest.size);
	} else if (fanout->merge == MERGE_LIST || fanout->merge == MERGE_INFO) {
		fanout->items++;
		buffer_append(&fanout->merged, reply.data, reply.size);
	} else if (fanout->merge == MERGE_RANDOM && head.text.data && head.type == '$') {
		if (!g_random_int_range(0, (gint32)++fanout->items))
			replace(fanout, reply);
	} else if (!fanout->answers) {
		replace(fanout, reply);
	} else if (fanout->merge == MERGE_SUM || fanout->merge == MERGE_MIN ||
		   fanout->merge == MERGE_MAX) {
		combine(fanout, reply);
	}
	fanout->answers++;
}

/* Errors that other nodes' answers make up for. A node without slots may just have become a
 * replica, which has no data of its own to change. */
static bool may_overlook(const struct redis_request *request, const struct part *part,
			 struct text error)
{
	const struct fanout *fanout = request->state;
	const struct node_state *node = &request->client->worker->routes.nodes[part->node];

	return fanout->flags & COMMAND_BEST_EFFORT || text_starts(error, "-NOTBUSY") ||
	       (!node->known.slot_count && text_starts(error, "-READONLY"));
}

void fanout_reply(struct redis_request *request, struct part *part, struct io_frame *frame)
{
	struct fanout *fanout = request->state;
	struct text reply = frame_text(frame);

	if (!is_error(reply))
		merge(fanout, reply);
	else if (!may_overlook(request, part, reply))
		request_fail(request, reply);
	else if (!fanout->answers)
		replace(fanout, reply);
	if (fanout->merge == MERGE_ONE_SUCCEEDED && fanout->answers) {
		request->failed = false;
		buffer_clear(&request->reply);
		request_finish(request);
	}
}

bool fanout_was_answered(const struct redis_request *request)
{
	return ((const struct fanout *)request->state)->answers;
}

void fanout_finish(struct redis_request *request)
{
	struct fanout *fanout = request->state;
	struct text merged = buffer_text(&fanout->merged);

	if (!fanout->answers)
		request_fail(request,
			     merged.size ? merged
					 : LITERAL("-ERR no node of the cluster answered\r\n"));
	if (request->failed)
		return;
	if (fanout->merge == MERGE_INFO) {
		put_info(&request->reply, request->client, merged);
		return;
	}
	if (fanout->merge == MERGE_LIST)
		put_header(&request->reply, '*', fanout->items);
	buffer_move(&request->reply, &fanout->merged);
}

bool fanout_as(struct client *client, const struct command_spec *spec, struct redis_call *call,
	       const struct request_kind *kind)
{
	if (!order_take_turn(client))
		return false;

	struct redis_request *request = request_new(client, kind, sizeof(struct fanout));
	struct fanout *fanout = request->state;

	fanout->merge = spec->merge;
	fanout->flags = spec->flags;
	client->lane = spec->flags & COMMAND_STATEFUL ? LANE_DEDICATED : LANE_PLAIN;
	request->alone = call->frame.size > LARGEST_SHARED_REQUEST;
	frame_keep(&call->frame, &request->command);
	request_launch(request);
	return true;
}

bool handle_fanout(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	static const struct request_kind kind = FANOUT_KIND(fanout_finish);

	return fanout_as(client, spec, call, &kind);
}
