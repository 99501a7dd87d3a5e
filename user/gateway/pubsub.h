/* The commands of publish and subscribe. A subscriber has private upstreams: one for plain channels
 * and patterns, one for each node that has its shard channels, and those of keyspace.h. */
#pragma once

#include "gateway/catalog.h"
#include "gateway/client.h"

handler handle_subscribe, handle_unsubscribe;
/* PUBLISH and PUBSUB, which go to the node that has the subscribers. */
handler handle_publish;

/* For the worker's upstream_listener. */
void pubsub_take_input(struct upstream *upstream, struct io_frame *frame);
/* If its owner may have missed messages, it learns so by being closed. */
void pubsub_upstream_closed(struct upstream *upstream);
/* Reads on, if the client has caught up. */
void pubsub_resume(struct client *client);
