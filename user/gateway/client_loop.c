#include "gateway/client_loop.h"

#include <unistd.h>

#include "base/log.h"
#include "gateway/access.h"
#include "gateway/client_memory.h"
#include "gateway/dispatch.h"
#include "gateway/keyspace.h"
#include "gateway/pubsub.h"
#include "gateway/read.h"
#include "gateway/transaction.h"

enum { SMALL_OUTPUT = 2 << 10, CORKED_OUTPUT = 16 << 10, GATHER_OUTPUT = 64 << 10 };
/* Milliseconds without reading, after which a client is taken to be busy writing. */
enum { STUCK_AFTER = 100 };
enum { EXCHANGED_TOGETHER = MAX_TRANSFERS / 2 };
enum { FAR_PAST = 4 }; /* times --client-memory */

static void on_event(struct stream *stream)
{
	client_wake((struct client *)stream);
}

static struct redis_request *dequeue(struct client *client)
{
	struct redis_request *request = client->first;

	client->first = request->next;
	client->queued--;
	client->up_to_last_write -= !!client->up_to_last_write;
	return request;
}

static void end_retry_delay(struct client *client)
{
	if (client->delayed)
		LIST_REMOVE(client, among_delayed);
	client->delayed = false;
}

static void client_close(struct client *client)
{
	struct worker *worker = client->worker;

	client->quitting = true;
	while (client->first)
		request_abandon(dequeue(client));
	transaction_end(client);
	subscriptions_end(client);
	while (!LIST_EMPTY(&client->owned.upstreams))
		upstream_release(LIST_FIRST(&client->owned.upstreams));
	if (client->ready)
		TAILQ_REMOVE(&worker->ready, client, among_ready);
	end_retry_delay(client);
	LIST_REMOVE(client, among_all);
	worker->client_count--;
	worker->shared->clients--;
	budget_release_client(&worker->shared->budget);
	stream_close(&client->stream);
	login_release(client->login);
	buffer_clear(&client->input);
	buffer_clear(&client->output);
	g_free(client->name);
	g_free(client->library);
	g_free(client->library_version);
	g_free(client);
}

void client_open(struct worker *worker, int fd)
{
	struct client *client = g_new(struct client, 1);

	*client = (struct client){
		.stream = { fd, .readable = true, .writable = true, .on_event = on_event },
		.worker = worker,
		.window = FIRST_WINDOW,
		.login = login_get(worker, NO_TEXT, false),
		.needs_input = true,
		.opened_at = worker->loop.now,
		.active_at = worker->loop.now,
		.id = ++worker->shared->last_client_id,
	};
	LIST_INSERT_HEAD(&worker->clients, client, among_all);
	count(&worker->stats.connections, 1);
	if (worker->options->tls && !stream_is_unix(&client->stream))
		stream_accept_tls(&client->stream, worker->options->tls, worker->loop.now);
	client->must_close = !stream_watch(&client->stream, worker->loop.epoll);
	access_check(client);
	client_wake(client);
}

/* Bytes buffered for the client besides its output. A single reply that is larger than
 * --client-memory does not count, so that any value can be read. */
static size_t backlog(const struct client *client)
{
	size_t size = buffer_size(&client->input), largest = 0;

	for (const struct redis_request *request = client->first; request;
	     request = request->next) {
		size += buffer_size(&request->reply);
		largest = MAX(largest, buffer_size(&request->reply));
	}
	return size - (largest > client->worker->options->client_memory ? largest : 0);
}

/* Past --client-memory, a client that does not read is closed after --timeout. Replies already in
 * flight can take it far past the limit, and then it is closed almost at once. */
static bool is_over_limit(const struct client *client)
{
	size_t limit = client->worker->options->client_memory;

	if (!client->stuck_since || client->worker->loop.now - client->stuck_since < STUCK_AFTER)
		return false;
	return backlog(client) > (client_is_stuck(client) ? limit : FAR_PAST * limit);
}

void client_cut(struct client *client, const char *limit)
{
	struct endpoint from = stream_endpoint(&client->stream, true);

	log_warning("closed the client at %s: it held %s, and %s was reached",
		    show_endpoint(&from).text, show_bytes(client_memory(client)).text, limit);
	count(&client->worker->stats.clients_cut, 1);
	client_close(client);
}

static void note_duration(struct worker *worker, const struct redis_request *request)
{
	int64_t duration = worker->turn_began - request->began;

	observe(&worker->stats.commands[request->command_number].microseconds, duration);
	/* A pipeline counts once, so that a bulk load does not speak for all clients. */
	if (!request->followed && !request->blocking)
		gathering_note_wait(&worker->loop.gathering, duration);
}

/* Moves finished replies to the output. A large one waits until the output is empty, so that its
 * buffer can be handed over rather than copied. */
static void collect_replies(struct client *client)
{
	struct worker *worker = client->worker;

	while (client->first && client->first->done) {
		struct buffer *reply = &client->first->reply;

		if (client->first->next)
			request_prefetch(client->first->next);
		if (buffer_size(&client->output) &&
		    buffer_size(&client->output) + buffer_size(reply) > GATHER_OUTPUT)
			return;
		/* Reserved at once, to avoid copying the buffer each time it doubles. */
		if (client->first->next && !client->output.block &&
		    buffer_size(reply) < SMALL_OUTPUT)
			buffer_reserve(&client->output, SMALL_OUTPUT);
		client->corked = (client->corked || !buffer_size(&client->output)) &&
				 client->first->followed;
		buffer_move(&client->output, reply);
		note_duration(worker, client->first);
		request_abandon(dequeue(client));
	}
}

/* As with Redis, the replies to commands that came together leave together, in one write, though
 * nodes answer at different moments. For a slow node they wait until the next review at most. */
static bool is_corked(const struct client *client)
{
	return client->corked && client->first && !client->first->done &&
	       buffer_size(&client->output) < CORKED_OUTPUT;
}

static bool may_write(const struct client *client)
{
	return buffer_size(&client->output) && client->stream.writable && !is_corked(client);
}

/* A client that can no longer be written to may still have commands on the way, and these run. */
static void note_write(struct client *client, ssize_t sent)
{
	client->corked = false;
	if (!sent)
		return;
	client->stuck_since = 0;
	if (sent < 0) {
		client->stream.writable = client->stream.readable = client->stream.hung_up = true;
		buffer_clear(&client->output);
		return;
	}
	count(&client->worker->stats.sent_bytes, sent);
	buffer_consume(&client->output, sent);
}

static void write_output(struct client *client)
{
	for (collect_replies(client); may_write(client); collect_replies(client))
		note_write(client, stream_write(&client->stream, buffer_data(&client->output),
						buffer_size(&client->output)));
	if (buffer_size(&client->output) && !client->stream.writable && !client->stuck_since)
		client->stuck_since = client->worker->loop.now;
}

static void retry_oldest(struct client *client)
{
	struct redis_request *request = client->first;

	if (!request || !request->again || request->parts || client->delayed)
		return;
	if (request->retry_at <= client->worker->loop.now) {
		request_launch(request);
	} else {
		client->delayed = true;
		LIST_INSERT_HEAD(&client->worker->delayed, client, among_delayed);
	}
}

static bool may_dispatch(struct client *client)
{
	const struct worker *worker = client->worker;

	if (client->quitting || buffer_size(&client->output) > OUTPUT_HIGH_WATER)
		return false;
	if (!client->first) {
		client->held = client->has_multi_key = false;
		client->lane = LANE_PLAIN;
		client->routes_version = worker->routes.version;
		return true;
	}
	/* A command must not go to a slot's new owner while an earlier one is with the old. */
	return !client->held && client->routes_version == worker->routes.version &&
	       client->queued < client->window && !worker->short_of_memory &&
	       client->queued * client->largest_reply < WINDOW_BYTES;
}

/* Many clients write a whole pipeline before they read. Holding back such a client's input would
 * leave both sides waiting, so it is taken in, up to the limit. */
static bool wants_input(const struct client *client)
{
	const struct worker *worker = client->worker;

	/* A client that is turned away must end its handshake to hear why. */
	if (client->ended || client->quitting)
		return !client->ended && stream_is_in_handshake(&client->stream);
	return client->needs_input ||
	       (client->stuck_since && worker->loop.now - client->stuck_since >= STUCK_AFTER &&
		!worker->short_of_memory &&
		buffer_size(&client->input) <= worker->options->client_memory);
}

static bool may_read(const struct client *client)
{
	return client->stream.readable && wants_input(client);
}

static void note_read(struct client *client, ssize_t got)
{
	client->ended |= got < 0;
	if (got <= 0)
		return;
	count(&client->worker->stats.received_bytes, got);
	client->needs_input = false;
	client->active = true;
}

/* Its blocking command waits for an item, or for a node. Until then, a reply may be on its way. */
static bool is_blocked(const struct client *client)
{
	const struct redis_request *request = client->first;
	const struct upstream *upstream;

	if (!request || !request->blocking || request->done)
		return false;
	LIST_FOREACH(upstream, &client->owned.upstreams, among_private)
		if (upstream_is_blocked(upstream))
			return true;
	return request->again && !request->retry_now;
}

/* Closing a socket that has unread input resets it, and loses what the peer has yet to receive. */
static bool may_close(const struct client *client)
{
	return client->ended || stream_finish(&client->stream);
}

/* In a drain, a client may finish the command or the transaction that it is in the middle of. */
static bool is_between_commands(const struct client *client)
{
	return is_blocked(client) || (client->needs_input && !transaction_is_open(client) &&
				      (client->first || !buffer_size(&client->input)));
}

static bool is_finished(struct client *client)
{
	const struct worker *worker = client->worker;
	bool draining = worker->drain_until;

	if (client->must_close || (client->stream.hung_up && is_blocked(client)) ||
	    (draining && worker->loop.now >= worker->drain_until))
		return true;
	client->quitting |=
		(client->ended && client->needs_input) || (draining && is_between_commands(client));
	return client->quitting && (!client->first || (draining && is_blocked(client))) &&
	       !buffer_size(&client->output) && may_close(client);
}

/* Gives each of the first clients in line a write and a read, as it needs, all in one call. */
static void exchange(struct worker *worker, size_t clients)
{
	struct transfer transfers[MAX_TRANSFERS];
	struct client *owners[MAX_TRANSFERS], *client = TAILQ_FIRST(&worker->ready);
	unsigned used = 0;

	for (; clients--; client = TAILQ_NEXT(client, among_ready)) {
		collect_replies(client);
		if (may_write(client)) {
			owners[used] = client;
			transfers[used++] =
				stream_begin_write(&client->stream, buffer_data(&client->output),
						   buffer_size(&client->output));
		}
		if (may_read(client)) {
			owners[used] = client;
			transfers[used++] = stream_begin_read(&client->stream, &client->input,
							      client->scan.needed);
		}
	}
	io_batch_run(&worker->loop.batch, transfers, used);
	for (unsigned i = 0; i < used; i++) {
		client = owners[i];
		if (transfers[i].writes)
			note_write(client, stream_end_write(&client->stream, &transfers[i]));
		else
			note_read(client,
				  stream_end_read(&client->stream, &client->input, &transfers[i]));
	}
}

static void advance(struct client *client)
{
	collect_replies(client);
	retry_oldest(client);
	client->in_run = false;
	while (!client->needs_input && may_dispatch(client))
		dispatch_next(client);
	if (client->input.block)
		buffer_shrink(&client->input, client->scan.needed);
	write_output(client);
	if (client->behind_write && !client->up_to_last_write)
		client->behind_write = buffer_size(&client->input) || client->stream.readable;
	if (client->subscriptions)
		pubsub_resume(client);
	if (is_finished(client))
		client_close(client);
	else if (may_read(client) || (!client->needs_input && may_dispatch(client)) ||
		 (client->first && client->first->again && !client->first->parts &&
		  !client->delayed))
		client_wake(client);
}

static void wake_delayed(struct worker *worker)
{
	for (struct client *client = LIST_FIRST(&worker->delayed), *next; client; client = next) {
		next = LIST_NEXT(client, among_delayed);
		if (client->first->retry_at <= worker->loop.now) {
			end_retry_delay(client);
			client_wake(client);
		}
	}
}

/* Each ready client gets one turn. One with more to do waits for the next round, so that it cannot
 * starve the others. */
void clients_advance(struct worker *worker)
{
	struct client *client;
	size_t turns = 0;

	wake_delayed(worker);
	TAILQ_FOREACH(client, &worker->ready, among_ready)
		turns++;
	for (size_t turn = 0; turn < turns; turn++) {
		if (turn % EXCHANGED_TOGETHER == 0)
			exchange(worker, MIN(turns - turn, EXCHANGED_TOGETHER));
		client = TAILQ_FIRST(&worker->ready);
		TAILQ_REMOVE(&worker->ready, client, among_ready);
		client->ready = false;
		advance(client);
	}
}

uint32_t clients_review(struct worker *worker)
{
	uint32_t active = 0;

	for (struct client *client = LIST_FIRST(&worker->clients), *next; client; client = next) {
		bool corked = client->corked;

		next = LIST_NEXT(client, among_all);
		active += client->active;
		if (client->active)
			client->active_at = worker->loop.now;
		if (worker->read_modes & COMMAND_MISSES)
			reads_review(client);
		client->corked = client->active = false;
		if (client->subscriptions)
			keyspace_review(client);
		else if (client->login->revoked && client->admission == ADMISSION_GRANTED)
			client_drop(client);
		if (is_over_limit(client))
			client_cut(client, "--client-memory");
		else if (stream_is_overdue(&client->stream, worker->loop.now))
			client_close(client);
		else if (corked || client->stuck_since || client->quitting || worker->drain_until)
			client_wake(client);
	}
	return active;
}

void client_upstream_closing(struct upstream *upstream)
{
	if (upstream->use == UPSTREAM_SUBSCRIBED)
		pubsub_upstream_closed(upstream);
	/* The state that its commands left on the upstream is gone, as if it had lost its one
	 * Redis. */
	else if (upstream->use == UPSTREAM_DEDICATED && upstream->answered)
		client_drop(client_of(upstream));
}
