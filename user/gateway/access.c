#include "gateway/access.h"

#include "gateway/request.h"

#define PROTECTED                                                                                  \
	"-DENIED Redis is running in protected mode because protected mode is enabled and no "     \
	"password is set for the default user, or the nodes will not tell the gateway otherwise. " \
	"In this mode connections are only accepted from the loopback interface. Set a password, " \
	"or start the gateway with --allow and your network.\r\n"

static bool is_allowed(const GArray *allowed, const struct address *address)
{
	for (guint i = 0; i < allowed->len; i++)
		if (prefix_contains(&g_array_index(allowed, struct prefix, i), address))
			return true;
	return false;
}

/* A node that the gateway reaches any other way would refuse the gateway itself. */
static bool may_be_protected(const struct routes *routes, uint32_t primary)
{
	return address_is_loopback(&routes->nodes[routes->primaries[primary]].known.at.address);
}

static void check_send(struct redis_request *request)
{
	const struct routes *routes = &request->client->worker->routes;

	for (uint32_t i = 0; i < routes->primary_count; i++)
		if (may_be_protected(routes, i))
			request_send_on(request, request_upstream(request, routes->primaries[i]))
				->optional = true;
}

/* Only a password, or a mode that is plainly off, lets the client in. */
static void check_reply(struct redis_request *request, struct part *part, struct io_frame *frame)
{
	struct text reply = frame_text(frame);
	bool *answered = request->state;

	if (part->replies || is_busy(reply))
		return;
	*answered = true;
	if (text_starts(reply, "-NOAUTH") ||
	    text_is(reply, "*2\r\n$14\r\nprotected-mode\r\n$2\r\nno\r\n"))
		return;
	count(&request->client->worker->stats.denied_clients, 1);
	request_fail(request, LITERAL(PROTECTED));
	request_finish(request);
}

static void check_finish(struct redis_request *request)
{
	/* As with a Redis that is down, the connection just ends. */
	request->client->quitting |= request->failed || !*(bool *)request->state;
}

/* RESET makes the node judge the upstream as it would a new connection. */
static void ask_nodes(struct client *client)
{
	static const struct request_kind kind = { check_send, check_reply, check_finish };
	struct redis_request *request = request_new(client, &kind, sizeof(bool));

	*(bool *)request->state = false;
	client->held = true;
	put_raw(&request->command, "*1\r\n$5\r\nRESET\r\n"
				   "*3\r\n$6\r\nCONFIG\r\n$3\r\nGET\r\n$14\r\nprotected-mode\r\n");
	request->replies = 2;
	request_launch(request);
}

void access_check(struct client *client)
{
	struct worker *worker = client->worker;
	const GArray *allowed = worker->options->allowed;
	struct address from = stream_endpoint(&client->stream, true).address;

	if (address_is_loopback(&from) || is_allowed(allowed, &from))
		return;
	if (allowed->len) {
		put_error(&client->output, "DENIED the gateway's --allow does not name %s",
			  show_address(&from).text);
		count(&worker->stats.denied_clients, 1);
		client->quitting = true;
		return;
	}
	for (uint32_t i = 0; i < worker->routes.primary_count; i++)
		if (may_be_protected(&worker->routes, i)) {
			ask_nodes(client);
			return;
		}
}
