#include "gateway/fanout.h"

#include "gateway/facade.h"
#include "gateway/order.h"

struct fanout {
	struct buffer merged;
	enum merge merge;
	bool all_nodes;
	uint32_t answers;
	uint64_t items;
	struct keyspace keyspace;
};

static void send_to(struct request *request, uint16_t node, bool optional)
{
	request_send_on(request, request_link(request, node))->optional = optional;
}

/* Clients ask for INFO as they connect, so it makes do with the nodes that answer. A replica that
 * is down fails nothing either. */
static void fanout_send(struct request *request)
{
	const struct fanout *fanout = request->state;
	const struct worker *worker = request->client->worker;
	const struct routes *routes = &worker->routes;
	bool info = fanout->merge == MERGE_INFO;

	for (uint32_t i = 0; i < routes->primary_count; i++) {
		const struct node *node = &routes->nodes[routes->primaries[i]];

		if (!info || !node_is_suspect(node, worker->loop.now))
			send_to(request, routes->primaries[i], info || !node->known.slot_count);
	}
	for (uint32_t i = 0; fanout->all_nodes && i < routes->node_count; i++) {
		const struct node *node = &routes->nodes[i];

		if (node->member && !node->known.primary && !node->known.failed &&
		    !node->known.slot_count)
			send_to(request, i, true);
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

	if (fanout->merge == MERGE_INFO)
		keyspace_add(&fanout->keyspace, head.text);
	if (fanout->merge == MERGE_LIST && (head.type == '*' || head.type == '~')) {
		fanout->items += MAX(head.number, 0);
		buffer_append(&fanout->merged, rest.data, rest.size);
	} else if (fanout->merge == MERGE_LIST) {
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

static void fanout_reply(struct request *request, struct part *part, struct frame *frame)
{
	struct fanout *fanout = request->state;

	if (!is_error(frame_text(frame)))
		merge(fanout, frame_text(frame));
	else if (fanout->merge == MERGE_ONE_SUCCEEDED && !fanout->answers)
		replace(fanout, frame_text(frame));
	else if (fanout->merge != MERGE_ONE_SUCCEEDED &&
		 !(part->optional && text_starts(frame_text(frame), "-READONLY")))
		request_fail(request, frame_text(frame));
}

static void fanout_finish(struct request *request)
{
	struct fanout *fanout = request->state;
	struct text merged = buffer_text(&fanout->merged);

	if (!fanout->answers && !merged.size)
		request_fail(request, LITERAL("-ERR no node of the cluster answered\r\n"));
	if (request->failed)
		return;
	if (fanout->merge == MERGE_INFO) {
		put_info(&request->reply, request->client, token_next(&merged), &fanout->keyspace);
		return;
	}
	if (fanout->merge == MERGE_LIST)
		put_header(&request->reply, '*', fanout->items);
	buffer_move(&request->reply, &fanout->merged);
}

bool handle_fanout(struct client *client, const struct verb *verb, struct call *call)
{
	static const struct request_kind kind = { fanout_send, fanout_reply, fanout_finish,
						  RETRY_NEVER, .buffers = 1 };

	if (!order_take_turn(client))
		return false;

	struct request *request = request_new(client, &kind, sizeof(struct fanout));
	struct fanout *fanout = request->state;

	fanout->merge = verb->merge;
	fanout->all_nodes = verb->flags & VERB_ALL_NODES;
	request->alone = call->frame.size > LARGEST_SHARED_REQUEST;
	frame_keep(&call->frame, &request->command);
	request_launch(request);
	return true;
}

/* The low bits of a cursor say which primary, and the rest are that node's own cursor. */
enum { PRIMARY_BITS = 10, PRIMARY_MASK = (1 << PRIMARY_BITS) - 1 };

static void put_cursor(struct buffer *out, uint64_t cursor)
{
	char digits[MAX_HEADER];

	g_snprintf(digits, sizeof(digits), "%" G_GUINT64_FORMAT, cursor);
	put_string(out, digits);
}

static void scan_send(struct request *request)
{
	const struct routes *routes = &request->client->worker->routes;
	uint32_t primary = *(uint32_t *)request->state;

	if (primary < routes->primary_count)
		send_to(request, routes->primaries[primary], false);
	else
		put_raw(&request->reply, "*2\r\n$1\r\n0\r\n*0\r\n");
}

static void scan_reply(struct request *request, struct part *part, struct frame *frame)
{
	uint32_t primaries = request->client->worker->routes.primary_count;
	uint32_t primary = *(uint32_t *)request->state;
	struct text rest = frame_text(frame);
	uint64_t cursor;

	if (token_next(&rest).type != '*') {
		request_fail(request, frame_text(frame));
	} else if (!text_to_number(token_next(&rest).text, &cursor) ||
		   cursor >> (64 - PRIMARY_BITS) || primaries > PRIMARY_MASK + 1) {
		request_fail(request, LITERAL("-ERR the cluster is too large for one cursor\r\n"));
	} else {
		put_header(&request->reply, '*', 2);
		put_cursor(&request->reply, cursor ? cursor << PRIMARY_BITS | primary
						   : (primary + 1 < primaries ? primary + 1 : 0));
		buffer_append(&request->reply, rest.data, rest.size);
	}
}

bool handle_scan(struct client *client, const struct verb *verb, struct call *call)
{
	static const struct request_kind kind = { scan_send, scan_reply, .retry = RETRY_UNSENT };
	uint64_t cursor;

	if (!text_to_number(call_argument(call, 1), &cursor)) {
		put_error(client_reply(client), "ERR invalid cursor");
		return true;
	}
	if (!order_take_turn(client))
		return false;

	struct request *request = request_new(client, &kind, sizeof(uint32_t));

	*(uint32_t *)request->state = cursor & PRIMARY_MASK;
	request->alone = call->frame.size > LARGEST_SHARED_REQUEST;
	put_header(&request->command, '*', call->count);
	put_string(&request->command, "SCAN");
	put_cursor(&request->command, cursor >> PRIMARY_BITS);
	for (uint32_t i = 2; i < call->count; i++)
		put_bulk(&request->command, call_argument(call, i));
	request_launch(request);
	return true;
}
