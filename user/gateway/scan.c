#include "gateway/scan.h"

#include "gateway/order.h"

/* The low bits of a cursor say which primary, and the rest are that node's own cursor. */
enum { PRIMARY_BITS = 10, PRIMARY_MASK = (1 << PRIMARY_BITS) - 1 };

static void put_cursor(struct buffer *out, uint64_t cursor)
{
	char digits[MAX_HEADER];

	g_snprintf(digits, sizeof(digits), "%" G_GUINT64_FORMAT, cursor);
	put_string(out, digits);
}

static void scan_send(struct redis_request *request)
{
	const struct routes *routes = &request->client->worker->routes;
	uint32_t primary = *(uint32_t *)request->state;

	if (primary < routes->primary_count)
		request_send_on(request, request_upstream(request, routes->primaries[primary]));
	else
		put_raw(&request->reply, "*2\r\n$1\r\n0\r\n*0\r\n");
}

static void scan_reply(struct redis_request *request, struct part *part, struct io_frame *frame)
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

bool handle_scan(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	static const struct request_kind kind = { scan_send, scan_reply, .retry = RETRY_UNSENT };
	uint64_t cursor;

	if (!text_to_number(call_argument(call, 1), &cursor)) {
		put_error(client_reply(client), "ERR invalid cursor");
		return true;
	}
	if (!order_take_turn(client))
		return false;

	struct redis_request *request = request_new(client, &kind, sizeof(uint32_t));

	*(uint32_t *)request->state = cursor & PRIMARY_MASK;
	request->alone = call->frame.size > LARGEST_SHARED_REQUEST;
	put_header(&request->command, '*', call->count);
	put_bulk(&request->command, call_argument(call, 0));
	put_cursor(&request->command, cursor >> PRIMARY_BITS);
	for (uint32_t i = 2; i < call->count; i++)
		put_bulk(&request->command, call_argument(call, i));
	request_launch(request);
	return true;
}
