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

static enum family family_of(const struct verb *verb)
{
	if (*verb->name == 'p')
		return PATTERNS;
	return verb->keys.start ? SHARD_CHANNELS : CHANNELS;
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

/* Plain channels all go on one link, or a name subscribed twice would be delivered twice. */
static struct link *plain_link(const struct client *client)
{
	GHashTableIter names;
	void *link = NULL;

	for (int family = CHANNELS; client->subscriptions && family <= PATTERNS; family++) {
		g_hash_table_iter_init(&names, client->subscriptions->names[family]);
		if (g_hash_table_iter_next(&names, NULL, &link))
			break;
	}
	return link;
}

static uint16_t channel_node(struct request *request)
{
	const struct worker *worker = request->client->worker;
	uint16_t node = routes_channel_node(&worker->routes, worker->loop.now);

	return node == NO_NODE ? request_node(request) : node;
}

static void send_subscription(struct request *request)
{
	struct link *link = request->slot == NO_SLOT ? plain_link(request->client) : NULL;
	uint16_t node = request->slot != NO_SLOT ? request_node(request)
			: link			 ? link->node
						 : channel_node(request);

	if (node != NO_NODE)
		request_send_on(request, subscriptions_link(request->client, node));
}

static void send_copy(struct link *link, struct text command)
{
	struct buffer copy = { 0 };

	buffer_append(&copy, command.data, command.size);
	request_send_detached(link, &copy);
}

static void send_to_every_node(struct request *request)
{
	struct subscribing *state = request->state;
	const struct routes *routes = &request->client->worker->routes;
	struct text command = buffer_text(&state->keyspace_command);

	state->owed = 0;
	for (uint32_t i = 0; i < routes->node_count; i++) {
		const struct node *node = &routes->nodes[i];

		if (keyspace_needs(node)) {
			request_send(request, keyspace_link(request->client, i), command, 1);
			state->owed++;
		} else if (node->member && !node->known.failed) {
			send_copy(keyspace_link(request->client, i), command);
		}
	}
	request->again = true;
}

static void subscribe_send(struct request *request)
{
	struct subscribing *state = request->state;

	if (request->attempts && !state->owed)
		buffer_clear(&state->keyspace_command);
	if (buffer_size(&state->keyspace_command))
		send_to_every_node(request);
	else
		send_subscription(request);
}

static void take_error(struct request *request, struct part *part, struct frame *frame)
{
	struct text reply = frame_text(frame);

	if (is_error(reply) &&
	    request_redirect(request, part, request->slot, reply).kind == REDIRECT_NONE)
		request_fail(request, reply);
}

static void subscribe_reply(struct request *request, struct part *part, struct frame *frame)
{
	struct subscribing *state = request->state;

	take_error(request, part, frame);
	state->owed -= state->owed && !part->replies;
}

static void subscribe_finish(struct request *request)
{
	if (!request->client->subscriptions)
		subscriptions_end(request->client);
}

static void resubscribe_finish(struct request *request)
{
	request->client->doomed |= request->failed;
	buffer_clear(&request->reply);
	client_wake(request->client);
}

static const struct request_kind subscribing = { subscribe_send, subscribe_reply, subscribe_finish,
						 RETRY_UNSENT,	 .buffers = 1,	  .waits = true };
static const struct request_kind resubscribing = { send_subscription, take_error,
						   resubscribe_finish, RETRY_UNSENT,
						   .waits = true };

static void put_keyspace_command(struct buffer *out, enum family family, const struct call *call)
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

bool handle_subscribe(struct client *client, const struct verb *verb, struct call *call)
{
	if (!order_take_turn(client))
		return false;
	if (subscriptions_size(client) + call->frame.size + (size_t)call->count * BYTES_PER_NAME >
	    client->worker->options->client_memory) {
		put_error(client_reply(client),
			  "ERR these subscriptions would exceed --client-memory");
		return true;
	}

	struct request *request = request_new(client, &subscribing, sizeof(struct subscribing));
	struct subscribing *state = request->state;

	put_keyspace_command(&state->keyspace_command, family_of(verb), call);
	request->slot = verb_keys(verb, call).slot;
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
	struct link *carrier, *link;
	bool everywhere = subscriptions_find(client, family, name, &carrier) &&
			  is_keyspace_name(family, name);

	subscriptions_remove(client, family, name);
	confirm(client, family, family_words[family].unsubscribe, &name);
	put_command(&command, family_words[family].unsubscribe, name);
	LIST_FOREACH(link, &client->owned.links, among_private)
		if (link == carrier || (everywhere && link->feed))
			send_copy(link, buffer_text(&command));
}

static void unsubscribe_all(struct client *client, enum family family)
{
	g_autoptr(GList) names = g_hash_table_get_keys(client->subscriptions->names[family]);

	for (const GList *item = names; item; item = item->next) {
		g_autoptr(GBytes) bytes = g_bytes_ref(item->data);

		unsubscribe(client, family, bytes_text(bytes));
	}
}

bool handle_unsubscribe(struct client *client, const struct verb *verb, struct call *call)
{
	enum family family = family_of(verb);

	if (!order_take_turn(client))
		return false;
	for (uint32_t i = 1; i < call->count; i++)
		unsubscribe(client, family, call_argument(call, i));
	if (call->count == 1 && subscriptions_count(client, family))
		unsubscribe_all(client, family);
	else if (call->count == 1)
		confirm(client, family, family_words[family].unsubscribe, NULL);
	if (!subscriptions_count(client, CHANNELS) && !subscriptions_count(client, PATTERNS) &&
	    !subscriptions_count(client, SHARD_CHANNELS))
		subscriptions_end(client);
	return true;
}

static void publish_send(struct request *request)
{
	uint16_t node = channel_node(request);

	if (node != NO_NODE)
		request_send_on(request, request_link(request, node));
}

bool handle_publish(struct client *client, const struct verb *verb, struct call *call)
{
	static const struct request_kind kind = { publish_send, forward_reply,
						  .retry = RETRY_UNSENT };

	return forward_as(client, verb, call, &kind);
}

/* A node drops a shard channel when its slot leaves. The client is not to notice. */
static void follow_channel(struct client *client, struct text name)
{
	struct request *request = request_new(client, &resubscribing, 0);

	subscriptions_set(client, SHARD_CHANNELS, name, NULL);
	request->slot = key_slot(name.data, name.size);
	put_command(&request->command, family_words[SHARD_CHANNELS].subscribe, name);
	request_launch(request);
}

static void take_message(struct link *link, struct frame *frame, const struct push *push)
{
	struct link *carrier;

	if (link->feed && push->family != SHARD_CHANNELS &&
	    is_keyspace_name(CHANNELS, push->channel))
		keyspace_hold(link, frame);
	else if (subscriptions_find(client_of(link), push->family, push->name, &carrier) &&
		 carrier == link)
		subscriptions_deliver(link, frame);
}

/* Of the confirmations, only those count that answer a request's own command. */
static void take_confirmation(struct link *link, const struct push *push)
{
	struct client *client = client_of(link);
	const struct request *cause = link->first ? link->first->request : NULL;
	bool counts = cause && request_is_wanted(cause) &&
		      link->first->wire.data == buffer_data(&cause->command);
	struct link *carrier;

	for (enum family family = CHANNELS; counts && family < FAMILIES; family++)
		if (text_is(push->word, family_words[family].subscribe)) {
			subscriptions_set(client, family, push->name, link);
			if (cause->kind == &subscribing)
				confirm(client, family, family_words[family].subscribe,
					&push->name);
		}
	if (text_is(push->word, family_words[SHARD_CHANNELS].unsubscribe) &&
	    subscriptions_find(client, SHARD_CHANNELS, push->name, &carrier) && carrier == link)
		follow_channel(client, push->name);
	client_wake(client);
}

void pubsub_overhear(struct link *link, struct frame *frame)
{
	const struct request *cause = link->first ? link->first->request : NULL;

	if (*frame->data == '>') {
		struct push push = read_push(frame_text(frame));

		if (push.family < FAMILIES)
			take_message(link, frame, &push);
		else
			take_confirmation(link, &push);
	} else if (link->feed && *frame->data == '%') {
		keyspace_note_role(link, frame_text(frame));
	} else if (link->feed && (!cause || !cause->client)) {
		/* An error that no request hears of: the feed lacks a name. */
		link_release(link);
	}
}

static gboolean forget_link(void *name, void *carrier, void *link)
{
	return carrier == link;
}

void pubsub_link_closed(struct link *link)
{
	struct client *client = client_of(link);
	bool missed = link->feed && keyspace_end_feed(link);

	for (int family = 0; client->subscriptions && family < FAMILIES; family++)
		missed |= !!g_hash_table_foreach_remove(client->subscriptions->names[family],
							forget_link, link);
	if (missed)
		client_drop(client);
}

void pubsub_resume(struct client *client)
{
	struct link *link;

	LIST_FOREACH(link, &client->owned.links, among_private)
		if (link->paused && buffer_size(&client->output) <= OUTPUT_HIGH_WATER)
			link_resume(link);
}
