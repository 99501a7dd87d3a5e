#include "gateway/request.h"

#include "base/log.h"
#include "gateway/catalog.h"
#include "gateway/fence.h"

/* Redirects are followed at once this many times, and after that with growing pauses. */
enum { PROMPT_ATTEMPTS = 4, PAUSE_STEP = 4, LONGEST_PAUSE = 50 };
/* Milliseconds that a request for a hung node waits for a probe that has just been sent. */
enum { PROBE_WAIT = 50 };
/* Seconds that a slot counts as a job queue's after a client has blocked on it. */
enum { QUEUE_MEMORY = 300 };
/* Milliseconds that a login reads from primaries after a replica has refused it. */
enum { REPLICA_REFUSAL_MEMORY = 5000 };

static void enqueue(struct client *client, struct redis_request *request)
{
	if (client->first) {
		client->last->next = request;
		client->last->followed = client->in_run;
	} else {
		client->first = request;
	}
	client->in_run = true;
	client->last = request;
	client->queued++;
}

static void note_reply(struct client *client, const struct redis_request *request)
{
	size_t size = buffer_size(&request->reply) + buffer_size(&request->command);

	client->largest_reply = MAX(size, client->largest_reply - client->largest_reply / 16);
	client->window += client->window < WIDEST_WINDOW;
	if (request == client->first)
		client_wake(client);
}

static const struct redis_request blank = { .replies = 1, .slot = NO_SLOT, .asked = NO_NODE };

struct redis_request *request_new(struct client *client, const struct request_kind *kind,
				  size_t state_size)
{
	struct redis_request *request = pool_take(sizeof(*request) + state_size);

	*request = blank;
	request->kind = kind;
	request->client = client;
	request->login = login_hold(client->login);
	request->command_number = client->command;
	request->began = client->worker->turn_began;
	request->state = request + 1;
	request->state_size = state_size;
	if (kind && kind->buffers)
		memset(request->state, 0, state_size);
	enqueue(client, request);
	return request;
}

void request_send_detached(struct upstream *upstream, struct buffer *command)
{
	struct redis_request *request = pool_take(sizeof(*request));

	*request = blank;
	request->login = login_hold(upstream->login);
	buffer_move(&request->command, command);
	request_send(request, upstream, buffer_text(&request->command), 1);
}

struct buffer *client_reply(struct client *client)
{
	if (!client->first)
		return &client->output;

	struct redis_request *request = request_new(client, nullptr, 0);

	request->done = true;
	request->command_number = NO_COMMAND;
	return &request->reply;
}

void client_refuse_crossslot(struct client *client, const char *advice)
{
	count(&client->worker->stats.commands[client->command].crossslot, 1);
	put_error(client_reply(client), "CROSSSLOT Keys in request don't hash to the same slot%s",
		  advice);
}

size_t request_memory(const struct redis_request *request)
{
	const struct buffer *buffers = request->state;
	size_t size = request->command.capacity + request->reply.capacity;

	for (int i = 0; request->kind && i < request->kind->buffers; i++)
		size += buffers[i].capacity;
	return size;
}

static void request_free(struct redis_request *request)
{
	struct buffer *buffers = request->state;

	for (int i = 0; request->kind && i < request->kind->buffers; i++)
		buffer_clear(&buffers[i]);
	login_release(request->login);
	buffer_clear(&request->command);
	pool_give(request, sizeof(*request) + request->state_size);
}

void request_abandon(struct redis_request *request)
{
	request->client = nullptr;
	buffer_clear(&request->reply);
	if (!request->parts)
		request_free(request);
}

void request_finish(struct redis_request *request)
{
	request->done = true;
	request->again = false;
	if (request->kind->finish)
		request->kind->finish(request);
	note_reply(request->client, request);
}

void request_fail(struct redis_request *request, struct text error)
{
	if (request->failed)
		return;
	request->failed = true;
	buffer_clear(&request->reply);
	buffer_append(&request->reply, error.data, error.size);
}

static void give_up(struct redis_request *request, struct buffer *error)
{
	count(&request->client->worker->stats.failed_requests, !request->failed);
	request_fail(request, buffer_text(error));
	buffer_clear(error);
}

void request_note_queue(const struct redis_request *request)
{
	const struct worker *worker = request->client->worker;
	atomic_uint *slots = worker->shared->queue_until;
	unsigned until = worker->loop.now / 1000 + QUEUE_MEMORY;

	atomic_store_explicit(&slots[MIN(request->slot, SLOT_COUNT)], until, memory_order_relaxed);
	atomic_store_explicit(&slots[SLOT_COUNT], until, memory_order_relaxed);
}

static bool is_queue(const struct worker *worker, uint16_t slot)
{
	return worker->loop.now / 1000 < worker->shared->queue_until[MIN(slot, SLOT_COUNT)];
}

void request_prefer_queue_slot(struct redis_request *request, uint16_t slot)
{
	const struct worker *worker = request->client->worker;

	if (is_queue(worker, NO_SLOT) && is_queue(worker, slot))
		request->slot = slot;
}

/* Job workers and subscribers take an error as fatal, and a closed connection as the cue to try
 * again. A worker that reconnects looks like any other client, so it is known by its queue's slot;
 * or, if no node at all answers, by there being a queue. */
static bool expects_hang_up(const struct redis_request *request)
{
	if (request->kind->waits)
		return true;
	return (request->slot != NO_SLOT || request->kind->retry == RETRY_ALWAYS) &&
	       is_queue(request->client->worker, request->slot);
}

/* The client gets the replies before this one, and then its connection closes. */
static void hang_up(struct redis_request *request)
{
	struct client *client = request->client;

	while (request->next) {
		struct redis_request *later = request->next;

		request->next = later->next;
		client->queued--;
		request_abandon(later);
	}
	client->last = request;
	client_drop(client);
	request->done = true;
	request->again = false;
	buffer_clear(&request->reply);
}

static void hang_up_for_node(struct redis_request *request)
{
	if (request->blocking || !request->kind->waits)
		request_note_queue(request);
	count(&request->client->worker->stats.failed_requests, 1);
	hang_up(request);
}

/* Closes a logged-in client whose credentials a node now refuses, so that it logs in again. Returns
 * false if the refusal is for a login that the client is only attempting. */
static bool hang_up_for_login(struct redis_request *request, const struct part *part)
{
	const struct client *client = request->client;

	if (request->login != client->login || client->admission != ADMISSION_GRANTED)
		return false;
	if (!request->login->reported)
		log_warning("%s refuses the login of clients that are connected, which are closed: "
			    "has a password changed, or does this node lack their user?",
			    show_node(&client->worker->routes.nodes[part->node].known).text);
	request->login->reported = true;
	/* A subscriber's upstream has another login, with the same credentials. */
	if (client->login->auth_size)
		login_note_refusal(client->login, part->node, client->worker->routes.primary_count);
	hang_up(request);
	return true;
}

/* Whatever went wrong at a replica, the primary's word on it is the one that counts. */
static void fall_back(struct redis_request *request)
{
	count(&request->client->worker->stats.replica_fallbacks, !request->again);
	request_try_again(request, true);
}

/* Some errors end the client's connection. Credentials are refused only at the greeting, so NOAUTH
 * after that is a script's. Not inlined, to keep the usual reply's path short. */
G_GNUC_NO_INLINE static void take_error(struct redis_request *request, struct part *part,
					struct io_frame *frame)
{
	struct text error = frame_text(frame);

	if (part->to_replica) {
		request->kind->reply(request, part, frame);
		return;
	}
	count(&request->client->worker->stats.commands[request->command_number].crossslot,
	      text_starts(error, "-CROSSSLOT "));
	if (text_starts(error, "-CLUSTERDOWN ") && !(request->read_modes & COMMAND_MISSES) &&
	    expects_hang_up(request))
		hang_up_for_node(request);
	else if (request->login->auth_size ||
		 !text_starts(error, "-NOAUTH Authentication required.\r\n") ||
		 !hang_up_for_login(request, part))
		request->kind->reply(request, part, frame);
}

static void settle(struct redis_request *request)
{
	struct client *client = request->client;

	if (!request->again || request->failed) {
		request_finish(request);
		return;
	}
	request->attempts += request->attempts < UINT16_MAX;
	request->retry_at = client->worker->loop.now;
	if (!request->retry_now || request->attempts > PROMPT_ATTEMPTS)
		request->retry_at += MIN(request->attempts * PAUSE_STEP, LONGEST_PAUSE);
	client_wake(client);
}

void request_launch(struct redis_request *request)
{
	request->again = false;
	request->retry_now = true;
	request->sent_at = request->client->worker->loop.now;
	request->kind->send(request);
	if (!request->parts && !request->done)
		settle(request);
}

void request_take_reply(struct part *part, struct io_frame *frame)
{
	struct redis_request *request = part->request;

	if (!part->replies && part->next)
		request_prefetch((char *)part->next - offsetof(struct redis_request, part));
	if (!request_is_wanted(request))
		return;
	if (*frame->data == '-')
		take_error(request, part, frame);
	else
		request->kind->reply(request, part, frame);
}

void request_part_done(struct part *part)
{
	struct redis_request *request = part->request;

	if (part != &request->part)
		pool_give(part, sizeof(*part));
	if (--request->parts)
		return;
	if (!request->client)
		request_free(request);
	else if (!request->done)
		settle(request);
}

uint16_t request_node(struct redis_request *request)
{
	const struct worker *worker = request->client->worker;
	uint16_t node = request->asked;

	if (node == NO_NODE && request->slot != NO_SLOT)
		node = worker->routes.owners[request->slot];
	/* For a slot without an owner, any node will redirect or explain. */
	if (node == NO_NODE)
		node = routes_pick(&worker->routes, NO_NODE, worker->loop.now);
	if (node == NO_NODE)
		request_fail(request, LITERAL("-CLUSTERDOWN The cluster has no primary\r\n"));
	return node;
}

struct upstream *request_upstream(struct redis_request *request, uint16_t node)
{
	struct client *client = request->client;
	struct upstream *upstream;

	if (client->lane == LANE_PLAIN && !request->alone)
		return upstream_shared(client->worker, request->login, node, LANE_PLAIN);
	if (client->lane == LANE_DEDICATED)
		upstream = client_keep_upstream(client, request->login, UPSTREAM_DEDICATED, node);
	else if (request->alone)
		upstream = upstream_private(client->worker, &client->owned, request->login, node,
					    UPSTREAM_BORROWED);
	else
		upstream = upstream_shared(client->worker, request->login, node, client->lane);
	upstream->blocking = request->blocking;
	fence_catch_up(upstream);
	return upstream;
}

struct part *request_send_on(struct redis_request *request, struct upstream *upstream)
{
	if (request->asked != NO_NODE && upstream->use != UPSTREAM_SUBSCRIBED)
		upstream_send(upstream, LITERAL(ASKING), 1);
	request->asked = NO_NODE;
	return request_send(request, upstream, buffer_text(&request->command), request->replies);
}

bool request_try_again(struct redis_request *request, bool retry_now)
{
	const struct worker *worker = request->client->worker;

	if (!request->deadline)
		request->deadline = worker->loop.now + worker->options->timeout;
	request->again = true;
	request->retry_now &= retry_now;
	request->client->held = true;
	return worker->loop.now < request->deadline;
}

/* "MOVED 3999 192.0.2.1:6381". A script may return any error, so the slot has to fit too. */
static bool parse_redirect(struct text message, uint16_t *slot, struct text *target)
{
	const char *end = message.data + message.size;
	const char *first = (const char *)memchr(message.data, ' ', message.size) + 1;
	const char *space = memchr(first, ' ', end - first);
	uint64_t number;

	if (!space || !text_to_number((struct text){ first, space - first }, &number) ||
	    number >= SLOT_COUNT || (*slot != NO_SLOT && *slot != number))
		return false;
	*slot = number;
	*target = (struct text){ space + 1, end - space - 1 };
	return true;
}

static enum redirect_kind classify(struct text reply, uint16_t *slot, struct text *target)
{
	struct text message = token_next(&reply).text;

	if (text_starts(message, "MOVED ") && parse_redirect(message, slot, target))
		return REDIRECT_MOVED;
	if (text_starts(message, "ASK ") && parse_redirect(message, slot, target))
		return REDIRECT_ASK;
	if (text_starts(message, "TRYAGAIN Multiple keys request during rehashing") ||
	    text_starts(message, "TRYAGAIN Slot is being trimmed") ||
	    text_starts(message, "UNBLOCKED force unblock from blocking operation, instance state"))
		return REDIRECT_LATER;
	return REDIRECT_NONE;
}

struct redirect request_redirect(struct redis_request *request, const struct part *part,
				 uint16_t slot, struct text reply)
{
	struct worker *worker = request->client->worker;
	struct text target = { 0 };
	enum redirect_kind kind =
		part->to_replica ? REDIRECT_PRIMARY : classify(reply, &slot, &target);
	uint16_t node = target.data ? routes_find(&worker->routes, target, part->node) : NO_NODE;
	struct buffer error = { 0 };

	if (kind == REDIRECT_PRIMARY)
		fall_back(request);
	if (kind == REDIRECT_NONE || kind == REDIRECT_PRIMARY)
		return (struct redirect){ kind, NO_NODE };
	count(&worker->stats.redirects, 1);
	if (kind == REDIRECT_MOVED || node == NO_NODE)
		request_refresh(worker->shared, &worker->shared->topology_stale);
	if (kind == REDIRECT_ASK && node == NO_NODE)
		node = worker->routes.importers[slot];
	/* A script may return any error, so its MOVED steers only itself, as an ASK would. */
	if (kind == REDIRECT_MOVED && request->kind->runs_script)
		kind = REDIRECT_ASK;
	if (kind == REDIRECT_MOVED && node != NO_NODE)
		routes_move(&worker->routes, slot, node);
	request->slot = slot;
	/* A blocking command may be redirected many times in a long wait, so its retry deadline
	 * starts afresh. */
	if (request->blocking && worker->loop.now - request->retry_at > worker->options->timeout)
		request->deadline = request->attempts = 0;
	if (!request_try_again(request, node != NO_NODE) && request->attempts >= PROMPT_ATTEMPTS) {
		put_error(&error, "ERR slot %u is still moving between nodes after --timeout",
			  slot);
		give_up(request, &error);
	}
	return (struct redirect){ kind, kind == REDIRECT_ASK ? node : NO_NODE };
}

/* Requests wait out a short failure. Once a node has been down for --timeout, they fail at once. */
static bool may_retry(struct redis_request *request, const struct node_state *node, bool sent)
{
	const struct worker *worker = request->client->worker;
	int64_t now = worker->loop.now;
	bool hung = node->hung && now - node->quick_probe_at >= PROBE_WAIT;
	bool long_down = !node->hung && node->down_since &&
			 now - node->down_since > worker->options->timeout;

	if (request->kind->retry == RETRY_ALWAYS)
		return (!hung && request_try_again(request, false)) || request->parts > 1;
	return request->kind->retry == RETRY_UNSENT && !sent && !hung && !long_down &&
	       request_try_again(request, false);
}

void request_lose(const struct part *part, bool sent, const char *reason, struct text refusal)
{
	struct redis_request *request = part->request;

	if (!request_is_wanted(request) || part->optional)
		return;
	if (part->to_replica) {
		if (refusal.size)
			request->login->shuns_replicas_until =
				request->client->worker->loop.now + REPLICA_REFUSAL_MEMORY;
		fall_back(request);
		return;
	}
	/* Keys that are left without an answer become misses. */
	if ((request->read_modes & COMMAND_MISSES && !refusal.size) ||
	    (is_login_refusal(refusal) && hang_up_for_login(request, part)))
		return;

	const struct node_state *node = &request->client->worker->routes.nodes[part->node];
	struct buffer error = { 0 };

	if (refusal.size) {
		request_fail(request, refusal);
	} else if (may_retry(request, node, sent)) {
		return;
	} else if (expects_hang_up(request)) {
		hang_up_for_node(request);
		return;
	} else {
		put_error(&error,
			  sent ? "ERR lost node %s (%s); the command may or may not have run"
			       : "ERR cannot reach node %s (%s); nothing was sent to it",
			  show_node(&node->known).text, reason);
		give_up(request, &error);
	}
	if (request->kind->retry == RETRY_ALWAYS)
		request_finish(request);
}
