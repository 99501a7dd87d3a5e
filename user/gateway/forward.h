/* Commands that go whole to one node. */
#pragma once

#include "gateway/catalog.h"
#include "gateway/request.h"

/* To the owner of its first key, or without keys to the first primary. */
handler handle_forward;
/* The same, for one that may block, which gets an upstream of its own. */
handler handle_blocking;
/* The same, for one that may leave state on its connection, which the client therefore keeps. */
handler handle_stateful;
/* One that changes nothing, and that every node answers alike. */
handler handle_any_node;
handler handle_unsupported;

/* Like handle_forward, with a request of another kind. */
bool forward_as(struct client *client, const struct command_spec *spec, struct redis_call *call,
		const struct request_kind *kind);

/* For other kinds of request. The first pair routes by request->slot and follows redirects. The
 * second asks two nodes, so that one dead node delays nobody, and keeps the first error or else the
 * last reply. */
void forward_send(struct redis_request *request);
void forward_reply(struct redis_request *request, struct part *part, struct io_frame *frame);
void any_node_send(struct redis_request *request);
void any_node_reply(struct redis_request *request, struct part *part, struct io_frame *frame);
