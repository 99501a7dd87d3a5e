/* Commands that go to all primaries or all nodes at once, with the replies merged as the command's
 * spec says. One that changes something succeeds only if it ran on every such node. */
#pragma once

#include "gateway/catalog.h"
#include "gateway/request.h"

handler handle_fanout;

/* For commands with more to do at the end: their `finish` calls fanout_finish(). */
#define FANOUT_KIND(finish) { fanout_send, fanout_reply, finish, RETRY_NEVER, .buffers = 1 }

bool fanout_as(struct client *client, const struct command_spec *spec, struct redis_call *call,
	       const struct request_kind *kind);
void fanout_send(struct redis_request *request);
void fanout_reply(struct redis_request *request, struct part *part, struct io_frame *frame);
void fanout_finish(struct redis_request *request);
/* Some node has run it. */
bool fanout_was_answered(const struct redis_request *request);
