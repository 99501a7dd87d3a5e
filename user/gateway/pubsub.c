#include "gateway/pubsub.h"

#include "gateway/order.h"
#include "redis/key.h"

enum family { CHANNELS, PATTERNS, SHARD_CHANNELS, FAMILIES };

static const struct {
	const char *subscribe, *unsubscribe, *message;
} words[FAMILIES] = {
	{ "subscribe", "unsubscribe", "message" },
	{ "psubscribe", "punsubscribe", "pmessage" },
	{ "ssubscribe", "sunsubscribe", "smessage" },
};

/* It exists only while it holds a name. */
struct subscriptions {
	GHashTable *names[FAMILIES]; /* to the link that carries each, or NULL while it moves */
	size_t bytes;
};

enum { BYTES_PER_NAME = 128 }; /* of bookkeeping, roughly */

static void charge(struct subscriptions *subscriptions, int64_t bytes)
{
	subscriptions->bytes += bytes;
	pool_charge(bytes);
}

size_t pubsub_size(const struct client *client)
{
	return client->subscriptions ? client->subscriptions->bytes : 0;
}

static enum family family_of(const struct verb *verb)
{
	if (*verb->name == 'p')
		return PATTERNS;
	return verb->keys.start ? SHARD_CHANNELS : CHANNELS;
}

static uint32_t size_of(const struct client *client, enum family family)
{
	return client->subscriptions ? g_hash_table_size(client->subscriptions->names[family]) : 0;
}

static bool find_name(const struct client *client, enum family family, struct text name,
		      struct link **link)
{
	g_autoptr(GBytes) key = g_bytes_new_static(name.data, name.size);

	*link = NULL;
	return client->subscriptions &&
	       g_hash_table_lookup_extended(client->subscriptions->names[family], key, NULL,
					    (void **)link);
}

static void set_name(struct client *client, enum family family, struct text name, struct link *link)
{
	if (!client->subscriptions) {
		client->subscriptions = g_new0(struct subscriptions, 1);
		for (int i = 0; i < FAMILIES; i++)
			client->subscriptions->names[i] = g_hash_table_new_full(
				g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
	}
	if (g_hash_table_insert(client->subscriptions->names[family],
				g_bytes_new(name.data, name.size), link))
		charge(client->subscriptions, (int64_t)name.size + BYTES_PER_NAME);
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
		   family == SHARD_CHANNELS
			   ? size_of(client, family)
			   : size_of(client, CHANNELS) + size_of(client, PATTERNS));
}

static struct link *link_to(struct client *client, uint16_t node)
{
	struct link *link = client_find_link(client, LINK_SUBSCRIBED, node);

	if (!link) {
		struct login *login = login_get(client->worker, login_auth(client->login), true);

		link = link_private(client->worker, &client->owned, login, node, LINK_SUBSCRIBED);
		login_release(login);
	}
	return link;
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

static void subscribe_send(struct request *request)
{
	struct link *link = request->slot == NO_SLOT ? plain_link(request->client) : NULL;
	uint16_t node = link ? link->node : request_node(request);

	if (node != NO_NODE)
		request_send_on(request, link_to(request->client, node));
}

static void subscribe_reply(struct request *request, struct part *part, struct frame *frame)
{
	struct text reply = frame_text(frame);

	if (is_error(reply) &&
	    request_redirect(request, part, request->slot, reply).kind == REDIRECT_NONE)
		request_fail(request, reply);
}

static void subscribe_finish(struct request *request)
{
	if (!request->client->subscriptions)
		pubsub_end(request->client);
}

static void resubscribe_finish(struct request *request)
{
	request->client->doomed |= request->failed;
	buffer_clear(&request->reply);
	client_wake(request->client);
}

static const struct request_kind subscribing = { subscribe_send, subscribe_reply, subscribe_finish,
						 RETRY_UNSENT };
static const struct request_kind resubscribing = { subscribe_send, subscribe_reply,
						   resubscribe_finish, RETRY_UNSENT };
static const struct request_kind unsubscribing = { 0 };

bool handle_subscribe(struct client *client, const struct verb *verb, struct call *call)
{
	if (!order_take_turn(client))
		return false;
	if (pubsub_size(client) + call->frame.size + (size_t)call->count * BYTES_PER_NAME >
	    client->worker->options->client_memory) {
		put_error(client_reply(client),
			  "ERR these subscriptions would exceed --client-memory");
		return true;
	}

	struct request *request = request_new(client, &subscribing, 0);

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

/* The client need not wait for the node: messages for a name that is off the list are dropped. */
static void unsubscribe(struct client *client, enum family family, struct text name)
{
	g_autoptr(GBytes) key = g_bytes_new_static(name.data, name.size);
	struct link *link;

	if (find_name(client, family, name, &link)) {
		g_hash_table_remove(client->subscriptions->names[family], key);
		charge(client->subscriptions, -(int64_t)name.size - BYTES_PER_NAME);
	}
	confirm(client, family, words[family].unsubscribe, &name);
	if (link) {
		struct request *request = request_new(client, &unsubscribing, 0);

		put_command(&request->command, words[family].unsubscribe, name);
		request_send_on(request, link);
		request->done = true;
	}
}

static void unsubscribe_all(struct client *client, enum family family)
{
	g_autoptr(GList) names = g_hash_table_get_keys(client->subscriptions->names[family]);

	for (const GList *item = names; item; item = item->next) {
		g_autoptr(GBytes) bytes = g_bytes_ref(item->data);
		struct text name;

		name.data = g_bytes_get_data(bytes, &name.size);
		unsubscribe(client, family, name);
	}
}

bool handle_unsubscribe(struct client *client, const struct verb *verb, struct call *call)
{
	enum family family = family_of(verb);

	if (!order_take_turn(client))
		return false;
	for (uint32_t i = 1; i < call->count; i++)
		unsubscribe(client, family, call_argument(call, i));
	if (call->count == 1 && size_of(client, family))
		unsubscribe_all(client, family);
	else if (call->count == 1)
		confirm(client, family, words[family].unsubscribe, NULL);
	if (!size_of(client, CHANNELS) && !size_of(client, PATTERNS) &&
	    !size_of(client, SHARD_CHANNELS))
		pubsub_end(client);
	return true;
}

/* A node drops a shard channel when its slot leaves. The client is not to notice. */
static void follow_channel(struct client *client, struct text name)
{
	struct request *request = request_new(client, &resubscribing, 0);

	set_name(client, SHARD_CHANNELS, name, NULL);
	request->slot = key_slot(name.data, name.size);
	put_command(&request->command, words[SHARD_CHANNELS].subscribe, name);
	request_launch(request);
}

static void deliver(struct link *link, struct frame *frame)
{
	struct client *client = client_of(link);
	char *type = buffer_data(frame->source);

	*type = client->login->resp3 ? '>' : '*';
	frame_keep(frame, &client->output);
	link->paused = buffer_size(&client->output) > OUTPUT_HIGH_WATER;
}

void pubsub_push(struct link *link, struct frame *frame)
{
	struct client *client = client_of(link);
	const struct request *cause = link->first ? link->first->request : NULL;
	struct text rest = frame_text(frame);
	struct link *carrier;

	token_next(&rest);

	struct text word = token_next(&rest).text, name = token_next(&rest).text;

	for (enum family family = CHANNELS; family < FAMILIES; family++) {
		if (text_is(word, words[family].subscribe)) {
			set_name(client, family, name, link);
			if (cause && cause->kind == &subscribing)
				confirm(client, family, words[family].subscribe, &name);
		} else if (text_is(word, words[family].message)) {
			if (find_name(client, family, name, &carrier) && carrier == link)
				deliver(link, frame);
		}
	}
	if (text_is(word, words[SHARD_CHANNELS].unsubscribe) &&
	    find_name(client, SHARD_CHANNELS, name, &carrier) && carrier == link)
		follow_channel(client, name);
	client_wake(client);
}

static gboolean forget_link(void *name, void *carrier, void *link)
{
	return carrier == link;
}

void pubsub_link_closed(struct link *link)
{
	struct client *client = client_of(link);

	for (int family = 0; client->subscriptions && family < FAMILIES; family++)
		if (g_hash_table_foreach_remove(client->subscriptions->names[family], forget_link,
						link)) {
			client->quitting = true;
			client_wake(client);
		}
}

void pubsub_resume(struct client *client)
{
	struct link *link;

	LIST_FOREACH(link, &client->owned.links, among_private)
		if (link->paused && buffer_size(&client->output) <= OUTPUT_HIGH_WATER)
			link_resume(link);
}

void pubsub_end(struct client *client)
{
	pool_charge(-(int64_t)pubsub_size(client));

	struct subscriptions *subscriptions = g_steal_pointer(&client->subscriptions);

	for (int family = 0; subscriptions && family < FAMILIES; family++)
		g_hash_table_unref(subscriptions->names[family]);
	g_free(subscriptions);
	for (struct link *link; (link = client_find_link(client, LINK_SUBSCRIBED, NO_NODE));)
		link_release(link);
}
