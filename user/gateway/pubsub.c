#include "gateway/pubsub.h"

#include "gateway/forward.h"
#include "gateway/keyspace.h"
#include "gateway/order.h"
#include "redis/key.h"

/* Keyspace names are subscribed on every node first, so that by the time the client has its
 * confirmation, it misses no event. */
struct subscribing {
	struct buffer keyspace_command; /* empty if there are none, or once that is done */
	uint32_t owed;			/* nodes that have yet to confirm it */
};

static enum family family_of(const struct command_spec *spec)
{
	if (*spec->name == 'p')
		return PATTERNS;
	return spec->keys.start ? SHARD_CHANNELS : CHANNELS;
}

static void confirm(struct client *client, enum family family, const char *word,
		    const struct text *name)
{
	struct buffer *out = &client->output;

	put_header(out, client->login->resp3 ? '>' : '*', 3);
	put_string(out, word);
	if (name)
		put_bulk(out, *name);
	else
		put_null(out, client->login->resp3);
	put_header(out, ':',
		   family == SHARD_CHANNELS ? subscriptions_count(client, family)
					    : subscriptions_count(client, CHANNELS) +
						      subscriptions_count(client, PATTERNS));
}

/* Plain channels all go on one upstream, or a name subscribed twice would be delivered twice. */
static struct upstream *plain_upstream(const struct client *client)
{
	GHashTableIter names;
	void *upstream = nullptr;

	for (int family = CHANNELS; client->subscriptions && family <= PATTERNS; family++) {
		g_hash_table_iter_init(&names, client->subscriptions->names[family]);
		if (g_hash_table_iter_next(&names, nullptr, &upstream))
			break;
	}
	return upstream;
}

static uint16_t channel_node(struct redis_request *request)
{
	const struct worker *worker = request->client->worker;
	uint16_t node = routes_channel_node(&worker->routes, worker->loop.now);

	return node == NO_NODE ? request_node(request) : node;
}

static void send_subscription(struct redis_request *request)
{
	struct upstream *upstream =
		request->slot == NO_SLOT ? plain_upstream(request->client) : nullptr;
	uint16_t node = request->slot != NO_SLOT ? request_node(request)
			: upstream		 ? upstream->node
						 : channel_node(request);

	if (node != NO_NODE)
		request_send_on(request, subscriptions_upstream(request->client, node));
}

static void send_copy(struct upstream *upstream, struct text command)
{
	struct buffer copy = { 0 };

	buffer_append(&copy, command.data, command.size);
	request_send_detached(upstream, &copy);
}

static void send_to_every_node(struct redis_request *request)
{
	struct subscribing *state = request->state;
	const struct routes *routes = &request->client->worker->routes;
	struct text command = buffer_text(&state->keyspace_command);

	state->owed = 0;
	for (uint32_t i = 0; i < routes->node_count; i++) {
		const struct node_state *node = &routes->nodes[i];

		if (keyspace_needs(node)) {
			request_send(request, keyspace_upstream(request->client, i), command, 1);
			state->owed++;
		} else if (node->member && !node->known.failed) {
			send_copy(keyspace_upstream(request->client, i), command);
		}
	}
	request->again = true;
}

static void subscribe_send(struct redis_request *request)
{
	struct subscribing *state = request->state;

	if (request->attempts && !state->owed)
		buffer_clear(&state->keyspace_command);
	if (buffer_size(&state->keyspace_command))
		send_to_every_node(request);
	else
		send_subscription(request);
}

static void take_error(struct redis_request *request, struct part *part, struct io_frame *frame)
{
	struct text reply = frame_text(frame);

	if (is_error(reply) &&
	    request_redirect(request, part, request->slot, reply).kind == REDIRECT_NONE)
		request_fail(request, reply);
}

static void subscribe_reply(struct redis_request *request, struct part *part,
			    struct io_frame *frame)
{
	struct subscribing *state = request->state;

	take_error(request, part, frame);
	state->owed -= state->owed && !part->replies;
}

static void subscribe_finish(struct redis_request *request)
{
	if (!request->client->subscriptions)
		subscriptions_end(request->client);
}

static void resubscribe_finish(struct redis_request *request)
{
	request->client->must_close |= request->failed;
	buffer_clear(&request->reply);
	client_wake(request->client);
}

static const struct request_kind subscribing = { subscribe_send, subscribe_reply, subscribe_finish,
						 RETRY_UNSENT,	 .buffers = 1,	  .waits = true };
static const struct request_kind resubscribing = { send_subscription, take_error,
						   resubscribe_finish, RETRY_UNSENT,
						   .waits = true };

static void put_keyspace_command(struct buffer *out, enum family family,
				 const struct redis_call *call)
{
	uint32_t count = 0;

	for (uint32_t i = 1; i < call->count; i++)
		count += is_keyspace_name(family, call_argument(call, i));
	if (!count)
		return;
	put_header(out, '*', 1 + count);
	for (uint32_t i = 0; i < call->count; i++)
		if (!i || is_keyspace_name(family, call_argument(call, i)))
			put_bulk(out, call_argument(call, i));
	put_raw(out, HELLO_3);
}

bool handle_subscribe(struct client *client, const struct command_spec *spec,
		      struct redis_call *call)
{
	if (!order_take_turn(client))
		return false;
	if (subscriptions_size(client) + call->frame.size + (size_t)call->count * BYTES_PER_NAME >
	    client->worker->options->client_memory) {
		put_error(client_reply(client),
			  "ERR these subscriptions would exceed --client-memory");
		return true;
	}

	struct redis_request *request =
		request_new(client, &subscribing, sizeof(struct subscribing));
	struct subscribing *state = request->state;

	put_keyspace_command(&state->keyspace_command, family_of(spec), call);
	request->slot = find_keys(spec, call).slot;
	frame_keep(&call->frame, &request->command);
	put_raw(&request->command, HELLO_3);
	request_launch(request);
	return true;
}

static void put_command(struct buffer *out, const char *word, struct text name)
{
	put_header(out, '*', 2);
	put_string(out, word);
	put_bulk(out, name);
	put_raw(out, HELLO_3);
}

/* The client need not wait for the nodes: messages for a name that is off the list are dropped. */
static void unsubscribe(struct client *client, enum family family, struct text name)
{
	g_auto(Buffer) command = { 0 };
	struct upstream *carrier, *upstream;
	bool everywhere = subscriptions_find(client, family, name, &carrier) &&
			  is_keyspace_name(family, name);

	subscriptions_remove(client, family, name);
	confirm(client, family, family_words[family].unsubscribe, &name);
	put_command(&command, family_words[family].unsubscribe, name);
	LIST_FOREACH(upstream, &client->owned.upstreams, among_private)
		if (upstream == carrier || (everywhere && upstream->feed))
			send_copy(upstream, buffer_text(&command));
}

static void unsubscribe_all(struct client *client, enum family family)
{
	g_autoptr(GList) names = g_hash_table_get_keys(client->subscriptions->names[family]);

	for (const GList *item = names; item; item = item->next) {
		g_autoptr(GBytes) bytes = g_bytes_ref(item->data);

		unsubscribe(client, family, bytes_text(bytes));
	}
}

bool handle_unsubscribe(struct client *client, const struct command_spec *spec,
			struct redis_call *call)
{
	enum family family = family_of(spec);

	if (!order_take_turn(client))
		return false;
	for (uint32_t i = 1; i < call->count; i++)
		unsubscribe(client, family, call_argument(call, i));
	if (call->count == 1 && subscriptions_count(client, family))
		unsubscribe_all(client, family);
	else if (call->count == 1)
		confirm(client, family, family_words[family].unsubscribe, nullptr);
	if (!subscriptions_count(client, CHANNELS) && !subscriptions_count(client, PATTERNS) &&
	    !subscriptions_count(client, SHARD_CHANNELS))
		subscriptions_end(client);
	return true;
}

static void publish_send(struct redis_request *request)
{
	uint16_t node = channel_node(request);

	if (node != NO_NODE)
		request_send_on(request, request_upstream(request, node));
}

bool handle_publish(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	static const struct request_kind kind = { publish_send, forward_reply,
						  .retry = RETRY_UNSENT };

	return forward_as(client, spec, call, &kind);
}

/* A node unsubscribes a shard channel when its slot moves. This subscribes it on the new owner,
 * without telling the client. */
static void follow_channel(struct client *client, struct text name)
{
	struct redis_request *request = request_new(client, &resubscribing, 0);

	request->command_number = NO_COMMAND;
	subscriptions_set(client, SHARD_CHANNELS, name, nullptr);
	request->slot = key_slot(name.data, name.size);
	put_command(&request->command, family_words[SHARD_CHANNELS].subscribe, name);
	request_launch(request);
}

static void take_message(struct upstream *upstream, struct io_frame *frame, const struct push *push)
{
	struct upstream *carrier;

	if (upstream->feed && push->family != SHARD_CHANNELS &&
	    is_keyspace_name(CHANNELS, push->channel))
		keyspace_hold(upstream, frame);
	else if (subscriptions_find(client_of(upstream), push->family, push->name, &carrier) &&
		 carrier == upstream)
		subscriptions_deliver(upstream, frame);
}

/* Of the confirmations, only those count that answer a request's own command. */
static void take_confirmation(struct upstream *upstream, const struct push *push)
{
	struct client *client = client_of(upstream);
	const struct redis_request *cause = upstream->first ? upstream->first->request : nullptr;
	bool counts = cause && request_is_wanted(cause) &&
		      upstream->first->wire.data == buffer_data(&cause->command);
	struct upstream *carrier;

	for (enum family family = CHANNELS; counts && family < FAMILIES; family++)
		if (text_is(push->word, family_words[family].subscribe)) {
			subscriptions_set(client, family, push->name, upstream);
			if (cause->kind == &subscribing)
				confirm(client, family, family_words[family].subscribe,
					&push->name);
		}
	if (text_is(push->word, family_words[SHARD_CHANNELS].unsubscribe) &&
	    subscriptions_find(client, SHARD_CHANNELS, push->name, &carrier) && carrier == upstream)
		follow_channel(client, push->name);
	client_wake(client);
}

void pubsub_take_input(struct upstream *upstream, struct io_frame *frame)
{
	const struct redis_request *cause = upstream->first ? upstream->first->request : nullptr;

	if (*frame->data == '>') {
		struct push push = read_push(frame_text(frame));

		if (push.family < FAMILIES)
			take_message(upstream, frame, &push);
		else
			take_confirmation(upstream, &push);
	} else if (upstream->feed && *frame->data == '%') {
		keyspace_note_role(upstream, frame_text(frame));
	} else if (upstream->feed && (!cause || !cause->client)) {
		/* An error that no request hears of: the feed lacks a name. */
		upstream_release(upstream);
	}
}

static gboolean forget_upstream(void *name, void *carrier, void *upstream)
{
	return carrier == upstream;
}

void pubsub_upstream_closed(struct upstream *upstream)
{
	struct client *client = client_of(upstream);
	bool missed = upstream->feed && keyspace_end_feed(upstream);

	for (int family = 0; client->subscriptions && family < FAMILIES; family++)
		missed |= !!g_hash_table_foreach_remove(client->subscriptions->names[family],
							forget_upstream, upstream);
	if (missed)
		client_drop(client);
}

void pubsub_resume(struct client *client)
{
	struct upstream *upstream;

	LIST_FOREACH(upstream, &client->owned.upstreams, among_private)
		if (upstream->paused && buffer_size(&client->output) <= OUTPUT_HIGH_WATER)
			upstream_resume(upstream);
}
