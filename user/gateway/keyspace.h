/* Keyspace notifications. Each node reports only its own keys, and only to its own subscribers, so
 * a client that wants them has a feed from every node.
 *
 * Replicas are included, so that no event is missed when one takes over. But a replica repeats its
 * primary's events, and the gateway learns of a failover too late to tell which is which. So each
 * batch of events is held until a HELLO on the same upstream has given the node's role. */
#pragma once

#include "gateway/subscriptions.h"

/* The client's upstream to that node, which is subscribed to all its keyspace names so far. */
struct upstream *keyspace_upstream(struct client *client, uint16_t node);
/* Whether the client cannot do without a feed from that node. */
bool keyspace_needs(const struct node_state *node);

/* These take what arrives on an upstream that has a feed: a notification, and the reply to a HELLO.
 */
void keyspace_hold(struct upstream *upstream, struct io_frame *message);
void keyspace_note_role(struct upstream *upstream, struct text hello);
/* Frees the upstream's feed. Returns whether the client may miss events. */
bool keyspace_end_feed(struct upstream *upstream);
size_t keyspace_size(const struct upstream *upstream);

/* Opens feeds from nodes that have joined or come back. */
void keyspace_review(struct client *client);
