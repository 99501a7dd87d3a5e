#include "gateway/subscriptions.h"

const struct family_words family_words[FAMILIES] = {
	{ "subscribe", "unsubscribe", "message" },
	{ "psubscribe", "punsubscribe", "pmessage" },
	{ "ssubscribe", "sunsubscribe", "smessage" },
};

uint32_t subscriptions_count(const struct client *client, enum family family)
{
	return client->subscriptions ? g_hash_table_size(client->subscriptions->names[family]) : 0;
}

size_t subscriptions_size(const struct client *client)
{
	return client->subscriptions ? client->subscriptions->bytes : 0;
}

bool subscriptions_find(const struct client *client, enum family family, struct text name,
			struct upstream **carrier)
{
	g_autoptr(GBytes) key = g_bytes_new_static(name.data, name.size);

	*carrier = nullptr;
	return client->subscriptions &&
	       g_hash_table_lookup_extended(client->subscriptions->names[family], key, nullptr,
					    (void **)carrier);
}

/* `change` is 1 or -1. */
static void account(struct subscriptions *subscriptions, enum family family, struct text name,
		    int change)
{
	int64_t bytes = change * ((int64_t)name.size + BYTES_PER_NAME);

	subscriptions->keyspace_names += is_keyspace_name(family, name) ? change : 0;
	subscriptions->bytes += bytes;
	pool_charge(bytes);
}

void subscriptions_set(struct client *client, enum family family, struct text name,
		       struct upstream *carrier)
{
	if (!client->subscriptions) {
		client->subscriptions = g_new0(struct subscriptions, 1);
		for (int i = 0; i < FAMILIES; i++)
			client->subscriptions->names[i] =
				g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
						      (GDestroyNotify)g_bytes_unref, nullptr);
	}
	if (g_hash_table_insert(client->subscriptions->names[family],
				g_bytes_new(name.data, name.size), carrier))
		account(client->subscriptions, family, name, 1);
}

void subscriptions_remove(struct client *client, enum family family, struct text name)
{
	g_autoptr(GBytes) key = g_bytes_new_static(name.data, name.size);

	if (client->subscriptions && g_hash_table_remove(client->subscriptions->names[family], key))
		account(client->subscriptions, family, name, -1);
}

void subscriptions_end(struct client *client)
{
	pool_charge(-(int64_t)subscriptions_size(client));

	struct subscriptions *subscriptions = g_steal_pointer(&client->subscriptions);

	for (int family = 0; subscriptions && family < FAMILIES; family++)
		g_hash_table_unref(subscriptions->names[family]);
	g_free(subscriptions);
	client_release_upstreams(client, UPSTREAM_SUBSCRIBED);
}

/* A pattern may match if its text, up to the first special character, fits the prefix. */
static bool may_start_with(struct text name, const char *prefix, bool pattern)
{
	for (size_t i = 0; prefix[i]; i++) {
		if (i == name.size)
			return false;
		if (pattern && name.data[i] && strchr("*?[\\", name.data[i]))
			return true;
		if (name.data[i] != prefix[i])
			return false;
	}
	return true;
}

bool is_keyspace_name(enum family family, struct text name)
{
	static const char *const prefixes[] = { "__keyspace@", "__keyevent@", "__subkeyspace",
						"__subkeyevent@" };

	for (size_t i = 0; family != SHARD_CHANNELS && i < G_N_ELEMENTS(prefixes); i++)
		if (may_start_with(name, prefixes[i], family == PATTERNS))
			return true;
	return false;
}

struct upstream *subscriptions_upstream(struct client *client, uint16_t node)
{
	struct login *login = login_get(client->worker, login_auth(client->login), true);
	struct upstream *upstream = client_keep_upstream(client, login, UPSTREAM_SUBSCRIBED, node);

	login_release(login);
	return upstream;
}

void subscriptions_deliver(struct upstream *upstream, struct io_frame *message)
{
	struct client *client = client_of(upstream);

	*(char *)message->data = client->login->resp3 ? '>' : '*';
	frame_keep(message, &client->output);
	upstream->paused = buffer_size(&client->output) > OUTPUT_HIGH_WATER;
	client_wake(client);
}

struct push read_push(struct text wire)
{
	struct push push = { .family = CHANNELS };

	token_next(&wire);
	push.word = token_next(&wire).text;
	push.name = token_next(&wire).text;
	while (push.family < FAMILIES && !text_is(push.word, family_words[push.family].message))
		push.family++;
	push.channel = push.family == PATTERNS ? token_next(&wire).text : push.name;
	push.payload = token_next(&wire).text;
	return push;
}
