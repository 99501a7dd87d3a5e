/* The channels and patterns that a client is subscribed to. The gateway keeps the lists itself, so
 * that the counts it reports cover all of the client's upstreams. */
#pragma once

#include "gateway/client.h"

enum family { CHANNELS, PATTERNS, SHARD_CHANNELS, FAMILIES };

extern const struct family_words {
	const char *subscribe, *unsubscribe, *message;
} family_words[FAMILIES];

/* It exists only while it holds a name. */
struct subscriptions {
	GHashTable
		*names[FAMILIES]; /* to the upstream that carries each, or nullptr while it moves */
	uint32_t keyspace_names;  /* those that may match keyspace notifications */
	int64_t reconnected_at;	  /* see keyspace.c */
	size_t bytes;
};

enum { BYTES_PER_NAME = 128 }; /* of bookkeeping, roughly */

uint32_t subscriptions_count(const struct client *client, enum family family);
size_t subscriptions_size(const struct client *client);
bool subscriptions_find(const struct client *client, enum family family, struct text name,
			struct upstream **carrier);
void subscriptions_set(struct client *client, enum family family, struct text name,
		       struct upstream *carrier);
void subscriptions_remove(struct client *client, enum family family, struct text name);
/* Forgets them all, and closes their upstreams. */
void subscriptions_end(struct client *client);

/* Whether a node's own keyspace notifications may match that channel or pattern. */
bool is_keyspace_name(enum family family, struct text name);

/* The client's upstream for subscriptions on that node. It speaks RESP3, where a message cannot be
 * taken for a reply. */
struct upstream *subscriptions_upstream(struct client *client, uint16_t node);
/* Passes a message on to the upstream's owner, and pauses the upstream if too much is unread. */
void subscriptions_deliver(struct upstream *upstream, struct io_frame *message);

/* The start of a push, such as `pmessage PATTERN CHANNEL PAYLOAD`. */
struct push {
	struct text word, name;
	enum family family; /* FAMILIES unless it is a message */
	struct text channel, payload;
};

struct push read_push(struct text wire);
