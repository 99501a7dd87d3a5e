/* What --read-from and --miss-on-error change about a command that only reads. A request's
 * `read_modes` says which of the two apply to it. */
#pragma once

#include "gateway/catalog.h"
#include "gateway/request.h"

/* COMMAND_SPREADS and COMMAND_MISSES, as far as they apply to the client's next command. What it
 * reads after WATCH decides what it writes, so that must be neither stale nor missing. A read
 * behind a write of its own must see that write. */
static inline uint32_t read_modes_for(const struct client *client, const struct command_spec *spec)
{
	uint32_t modes = spec->flags & client->worker->read_modes;

	if (!modes || client->transaction)
		return 0;
	return client->behind_write || client->lane != LANE_PLAIN ||
			       client->worker->loop.now < client->login->shuns_replicas_until
		       ? modes & ~COMMAND_SPREADS
		       : modes;
}

/* A second attempt goes to the primary. */
static inline bool read_spreads(const struct redis_request *request)
{
	return request->read_modes & COMMAND_SPREADS && !request->attempts && !request->alone;
}

/* For a request that spreads: the node to read that primary's slot from. */
uint16_t read_node(struct redis_request *request, uint16_t primary, uint16_t slot);
/* Like request_send(). Returns nullptr if the node is so late that the keys are missed unasked. */
struct part *read_send(struct redis_request *request, uint16_t node, struct text wire,
		       uint32_t replies);

/* Whether that error of a node's is to be taken for a miss. */
bool read_may_miss(const struct redis_request *request, struct text error);
/* Writes the nil for a key that got no answer. */
void read_put_miss(const struct redis_request *request, struct buffer *out);
/* Finishes the client's reads that have waited for --miss-timeout. */
void reads_review(struct client *client);
