#include "gateway/keyspace.h"

#include "gateway/request.h"

enum { RECONNECT_EVERY = 1000 }; /* milliseconds, for a node that has just failed */

enum node_role { ROLE_UNKNOWN, ROLE_PRIMARY, ROLE_REPLICA };

struct keyspace_feed {
	struct buffer held;
	enum node_role role; /* at the last HELLO */
};

static void subscribe_to_all(struct upstream *upstream, GHashTable *names, enum family family)
{
	struct buffer arguments = { 0 }, command = { 0 };
	GHashTableIter each;
	uint32_t count = 0;

	g_hash_table_iter_init(&each, names);
	for (void *key; g_hash_table_iter_next(&each, &key, nullptr);)
		if (is_keyspace_name(family, bytes_text(key))) {
			put_bulk(&arguments, bytes_text(key));
			count++;
		}
	if (!count)
		return;
	put_header(&command, '*', 1 + count);
	put_string(&command, family_words[family].subscribe);
	buffer_move(&command, &arguments);
	put_raw(&command, HELLO_3);
	request_send_detached(upstream, &command);
}

struct upstream *keyspace_upstream(struct client *client, uint16_t node)
{
	struct upstream *upstream = subscriptions_upstream(client, node);

	if (upstream->feed)
		return upstream;
	upstream->feed = g_new0(struct keyspace_feed, 1);
	for (enum family family = CHANNELS; client->subscriptions && family <= PATTERNS; family++)
		subscribe_to_all(upstream, client->subscriptions->names[family], family);
	return upstream;
}

bool keyspace_needs(const struct node_state *node)
{
	return node->member && node->known.slot_count && !node->known.failed;
}

/* Every part on the upstream ends with a HELLO, so one that is already waiting will do. */
void keyspace_hold(struct upstream *upstream, struct io_frame *message)
{
	buffer_append(&upstream->feed->held, message->data, message->size);
	if (!upstream->first)
		upstream_send(upstream, LITERAL(HELLO_3), 1);
}

/* A replica never raises these: it is sent a deletion instead. */
static bool is_raised_only_by_primaries(const struct push *push)
{
	static const char *const events[] = { "expired", "evicted", "hexpired" };
	const char *colon = memchr(push->channel.data, ':', push->channel.size);
	struct text event = push->payload;

	if (colon && text_starts(push->channel, "__keyevent@"))
		event = (struct text){ colon + 1,
				       push->channel.data + push->channel.size - colon - 1 };
	for (size_t i = 0; i < G_N_ELEMENTS(events); i++)
		if (text_is(event, events[i]))
			return true;
	return false;
}

static void release_held(struct upstream *upstream, enum node_role before)
{
	struct keyspace_feed *feed = upstream->feed;
	struct text rest = buffer_text(&feed->held);

	for (struct reply_scan scan = { 0 }; reply_scan(&scan, rest.data, rest.size) == SCAN_WHOLE;
	     scan = (struct reply_scan){ 0 }) {
		struct io_frame message = { rest.data, scan.offset };
		struct push push = read_push(frame_text(&message));
		struct upstream *carrier;

		if ((feed->role == ROLE_PRIMARY ||
		     (before == ROLE_PRIMARY && is_raised_only_by_primaries(&push))) &&
		    subscriptions_find(client_of(upstream), push.family, push.name, &carrier))
			subscriptions_deliver(upstream, &message);
		rest = (struct text){ rest.data + scan.offset, rest.size - scan.offset };
	}
	buffer_clear(&feed->held);
}

void keyspace_note_role(struct upstream *upstream, struct text hello)
{
	static const char replica[] = "$4\r\nrole\r\n$7\r\nreplica\r\n";
	const struct worker *worker = upstream->worker;
	enum node_role before = upstream->feed->role;

	upstream->feed->role = memmem(hello.data, hello.size, replica, strlen(replica))
				       ? ROLE_REPLICA
				       : ROLE_PRIMARY;
	/* For a client that has fallen behind, the batch may reach far back before the change. */
	if (before != ROLE_UNKNOWN && before != upstream->feed->role && upstream->resumed_at &&
	    worker->loop.now - upstream->resumed_at < worker->options->timeout)
		client_drop(client_of(upstream));
	else
		release_held(upstream, before);
}

static bool wants_events(const struct client *client)
{
	return client->subscriptions && client->subscriptions->keyspace_names;
}

bool keyspace_end_feed(struct upstream *upstream)
{
	const struct redis_node *node = &upstream_node(upstream)->known;
	bool was_primary = upstream->feed->role == ROLE_PRIMARY;

	buffer_clear(&upstream->feed->held);
	g_clear_pointer(&upstream->feed, g_free);
	return wants_events(client_of(upstream)) &&
	       (node->slot_count || (was_primary && node->failed));
}

size_t keyspace_size(const struct upstream *upstream)
{
	return upstream->feed ? upstream->feed->held.capacity : 0;
}

void keyspace_review(struct client *client)
{
	const struct worker *worker = client->worker;
	const struct routes *routes = &worker->routes;
	int64_t now = worker->loop.now;
	const struct upstream *upstream;

	if (!wants_events(client) || client->quitting)
		return;

	g_autofree bool *fed = g_new0(bool, routes->node_count);
	bool retry = now - client->subscriptions->reconnected_at >= RECONNECT_EVERY;

	LIST_FOREACH(upstream, &client->owned.upstreams, among_private)
		fed[upstream->node] |= !!upstream->feed;
	for (uint32_t i = 0; i < routes->node_count; i++) {
		const struct node_state *node = &routes->nodes[i];

		if (fed[i] || !node->member || node->known.failed)
			continue;
		/* It has had keys, and so events, while the client was not listening. */
		if (keyspace_needs(node))
			client_drop(client);
		else if (retry || !node_is_suspect(node, now))
			keyspace_upstream(client, i);
	}
	if (retry)
		client->subscriptions->reconnected_at = now;
}
