#include "gateway/client_list.h"

#include <inttypes.h>

#include "base/text.h"
#include "gateway/client_memory.h"
#include "gateway/forward.h"
#include "gateway/order.h"
#include "gateway/subscriptions.h"
#include "gateway/transaction.h"

static char *user_of(const struct login *login)
{
	struct text auth = login_auth(login);

	if (token_next(&auth).number != 3)
		return g_strdup("default");
	token_next(&auth);

	struct text user = token_next(&auth).text;

	return printable(user.data, (gssize)user.size);
}

static void describe(GString *out, const struct client *client)
{
	int64_t now = client->worker->loop.now;
	bool blocked = client->first && client->first->blocking && !client->first->done;
	bool in_multi = transaction_is_open(client);
	struct endpoint peer = stream_endpoint(&client->stream, true);
	struct endpoint local = stream_endpoint(&client->stream, false);
	g_autofree char *user = user_of(client->login);

	g_string_append_printf(
		out, "id=%" PRIu64 " addr=%s laddr=%s fd=%d name=%s age=%" PRId64 " idle=%" PRId64,
		client->id, show_endpoint(&peer).text, show_endpoint(&local).text,
		client->stream.fd, client->name ?: "", (now - client->opened_at) / 1000,
		client->active ? 0 : (now - client->active_at) / 1000);
	g_string_append_printf(
		out, " flags=%s%s%s%s db=0 sub=%u psub=%u ssub=%u multi=%" PRId64,
		client->subscriptions ? "P" : "", in_multi ? "x" : "", blocked ? "b" : "",
		client->subscriptions || in_multi || blocked ? "" : "N",
		subscriptions_count(client, CHANNELS), subscriptions_count(client, PATTERNS),
		subscriptions_count(client, SHARD_CHANNELS),
		in_multi ? (int64_t)transaction_length(client) : -1);
	g_string_append_printf(
		out,
		" qbuf=%zu qbuf-free=0 argv-mem=0 obl=0 oll=0 omem=%zu tot-mem=%zu "
		"cmd=%s user=%s resp=%d lib-name=%s lib-ver=%s\n",
		buffer_size(&client->input), buffer_size(&client->output), client_memory(client),
		client->command ? command_name(client->command) : "NULL", user,
		client->login->resp3 ? 3 : 2, client->library ?: "", client->library_version ?: "");
}

bool handle_client_info(struct client *client, const struct command_spec *spec,
			struct redis_call *call)
{
	g_autoptr(GString) line = g_string_new(nullptr);

	describe(line, client);
	put_report(client_reply(client), line->str, client->login->resp3);
	return true;
}

static void leave_list(struct worker *worker, char *list, uint64_t ticket)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&worker->shared->lock);

	g_free(worker->client_list);
	worker->client_list = list;
	worker->client_list_ticket = ticket;
	worker->client_list_at = worker->loop.now;
}

void client_list_review(struct worker *worker)
{
	uint64_t ticket = worker->shared->client_list_ticket;
	const struct client *client;

	if (ticket != worker->client_list_ticket) {
		GString *list = g_string_new(nullptr);

		LIST_FOREACH(client, &worker->clients, among_all)
			describe(list, client);
		leave_list(worker, g_string_free(list, false), ticket);
	} else if (worker->client_list &&
		   worker->loop.now - worker->client_list_at > 2 * worker->options->timeout) {
		leave_list(worker, nullptr, ticket);
	}
}

enum client_type { ANY_CLIENT, NORMAL_CLIENT, SUBSCRIBER, NO_CLIENT };

struct client_listing {
	struct buffer ids; /* sorted; none for any */
	enum client_type type;
	uint64_t ticket;
};

static int by_number(const void *a, const void *b)
{
	return *(const uint64_t *)a < *(const uint64_t *)b
		       ? -1
		       : *(const uint64_t *)a > *(const uint64_t *)b;
}

static uint64_t id_in(const char *line)
{
	return g_ascii_strtoull(line + strlen("id="), nullptr, 10);
}

static int oldest_first(const void *a, const void *b)
{
	return by_number(&(uint64_t){ id_in(*(char *const *)a) },
			 &(uint64_t){ id_in(*(char *const *)b) });
}

/* A name has no spaces, so it cannot pass for the flags. */
static bool is_wanted(const struct client_listing *listing, const char *line)
{
	size_t ids = buffer_size(&listing->ids) / sizeof(uint64_t);
	bool subscriber = strstr(line, " flags=")[strlen(" flags=")] == 'P';

	if (ids)
		return bsearch(&(uint64_t){ id_in(line) }, listing->ids.block, ids,
			       sizeof(uint64_t), by_number);
	return listing->type == ANY_CLIENT ||
	       listing->type == (subscriber ? SUBSCRIBER : NORMAL_CLIENT);
}

/* nullptr while some worker has yet to leave its list. */
static GString *gather(struct shared_state *shared, uint64_t ticket)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&shared->lock);
	struct worker **workers = (struct worker **)shared->workers->pdata;

	for (guint i = 0; i < shared->workers->len; i++)
		if (workers[i]->client_list_ticket < ticket)
			return nullptr;

	GString *all = g_string_new(nullptr);

	for (guint i = 0; i < shared->workers->len; i++)
		g_string_append(all, workers[i]->client_list ?: "");
	return all;
}

static void put_wanted(struct redis_request *request, char *all)
{
	g_autoptr(GPtrArray) lines = g_ptr_array_new();
	g_autoptr(GString) list = g_string_new(nullptr);

	for (char *line; *(line = strsep(&all, "\n"));)
		if (is_wanted(request->state, line))
			g_ptr_array_add(lines, line);
	g_ptr_array_sort(lines, oldest_first);
	for (guint i = 0; i < lines->len; i++)
		g_string_append_printf(list, "%s\n", (char *)lines->pdata[i]);
	put_report(&request->reply, list->str, request->login->resp3);
}

static void listing_send(struct redis_request *request)
{
	struct client_listing *listing = request->state;
	struct worker *worker = request->client->worker;

	if (!listing->ticket)
		listing->ticket = ++worker->shared->client_list_ticket;
	client_list_review(worker);

	g_autoptr(GString) all = gather(worker->shared, listing->ticket);

	if (all)
		put_wanted(request, all->str);
	else if (!request_try_again(request, false))
		request_fail(request, LITERAL("-ERR a thread of the gateway did not list its "
					      "clients within --timeout\r\n"));
}

/* The client is held, so the listing comes next in its queue. */
static void permission_finish(struct redis_request *request)
{
	static const struct request_kind kind = { listing_send, .buffers = 1 };

	if (request->failed)
		return;

	struct redis_request *next =
		request_new(request->client, &kind, sizeof(struct client_listing));

	*(struct client_listing *)next->state = *(struct client_listing *)request->state;
	*(struct client_listing *)request->state = (struct client_listing){ 0 };
	next->began = request->began;
	next->command_number = request->command_number;
	request->command_number = NO_COMMAND;
	buffer_clear(&request->reply);
	request_launch(next);
}

static bool read_filter(struct client_listing *listing, const struct redis_call *call)
{
	static const struct {
		const char *word;
		enum client_type type;
	} types[] = { { "normal", NORMAL_CLIENT }, { "pubsub", SUBSCRIBER },
		      { "master", NO_CLIENT },	   { "primary", NO_CLIENT },
		      { "replica", NO_CLIENT },	   { "slave", NO_CLIENT } };

	if (call->count == 4 && text_is(call_argument(call, 2), "type"))
		for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
			if (text_is(call_argument(call, 3), types[i].word))
				listing->type = types[i].type;
	if (call->count < 4 || !text_is(call_argument(call, 2), "id"))
		return call->count == 2 || listing->type != ANY_CLIENT;
	for (uint32_t i = 3; i < call->count; i++)
		if (!text_to_number(call_argument(call, i),
				    buffer_extend(&listing->ids, sizeof(uint64_t))))
			return false;
	qsort(listing->ids.block, call->count - 3, sizeof(uint64_t), by_number);
	return true;
}

/* The list shows other users' addresses and names, so it takes the same right as on a node. A node
 * is asked for a list that is sure to be short. */
bool handle_client_list(struct client *client, const struct command_spec *spec,
			struct redis_call *call)
{
	static const struct request_kind kind = { any_node_send, any_node_reply, permission_finish,
						  RETRY_ALWAYS, .buffers = 1 };
	struct client_listing listing = { 0 };

	if (!order_take_turn(client))
		return false;
	if (!read_filter(&listing, call)) {
		buffer_clear(&listing.ids);
		put_error(client_reply(client), "ERR syntax error; the gateway's CLIENT LIST takes "
						"TYPE normal|pubsub, or ID and numbers");
		return true;
	}

	struct redis_request *request = request_new(client, &kind, sizeof(listing));

	*(struct client_listing *)request->state = listing;
	put_raw(&request->command,
		"*4\r\n$6\r\nCLIENT\r\n$4\r\nLIST\r\n$4\r\nTYPE\r\n$6\r\nmaster\r\n");
	request_launch(request);
	return true;
}
