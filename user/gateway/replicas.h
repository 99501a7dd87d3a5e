/* Decides which replicas may be read, under --read-from.
 *
 * A replica that has lost its primary goes on answering with old data, and may take a minute to
 * notice. So each worker asks every node for INFO a few times a second, and reads from a replica
 * only while that has all which its primary had written a second or two ago. */
#pragma once

#include "gateway/upstream.h"

/* Call it at every tick, and when the layout has changed. */
void replicas_review(struct worker *worker);
/* For the worker's upstream_listener. */
void replicas_take_reply(struct upstream *upstream, struct text reply);
