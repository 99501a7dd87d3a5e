/* Keyspace notifications. Each node reports only its own keys, and only to its own subscribers, so
 * a client that wants them has a feed from every node.
 *
 * Replicas are included, so that no event is missed when one takes over. But a replica repeats its
 * primary's events, and the gateway learns of a failover too late to tell which is which. So each
 * batch of events is held until a HELLO on the same link has given the node's role. */
#pragma once

#include "gateway/subscriptions.h"

/* The client's link to that node, which is subscribed to all its keyspace names so far. */
struct link *keyspace_link(struct client *client, uint16_t node);
/* Whether the client cannot do without a feed from that node. */
bool keyspace_needs(const struct node *node);

/* These take what arrives on a link that has a feed: a notification, and the reply to a HELLO. */
void keyspace_hold(struct link *link, struct frame *message);
void keyspace_note_role(struct link *link, struct text hello);
/* Frees the link's feed. Returns whether the client may miss events. */
bool keyspace_end_feed(struct link *link);
size_t keyspace_size(const struct link *link);

/* Opens feeds from nodes that have joined or come back. */
void keyspace_review(struct client *client);
