#include "gateway/upstream_io.h"

#include <errno.h>

#include "base/log.h"
#include "gateway/fence.h"

enum { WORTH_GATHERING = 16 << 10, READS_PER_TURN = 8 };

/* The node closes the upstream with an error, or sends what nobody asked for. */
static void take_refusal(struct upstream *upstream, struct text reply)
{
	if (is_login_refusal(reply) && upstream_node(upstream)->known.slot_count)
		login_note_refusal(upstream->login, upstream->node,
				   upstream->worker->routes.primary_count);
	upstream_close(upstream, "it sent a reply that nothing asked for",
		       is_error(reply) ? reply : NO_TEXT);
}

/* A subscribed upstream answers a command with any number of pushes, so each part ends with a
 * HELLO, and only its reply counts. */
static void take_reply(struct upstream *upstream, struct io_frame *frame)
{
	bool subscribed = upstream->use == UPSTREAM_SUBSCRIBED && !upstream->greeting;

	if (subscribed) {
		bool push = *frame->data == '>';

		upstream->worker->listener->subscriber_input(upstream, frame);
		if (push || !upstream_is_open(upstream))
			return;
	}

	struct part *part = upstream->first;

	if (!part || (part == upstream->unsent && part->replies == 1) ||
	    (upstream->greeting && is_error(frame_text(frame)))) {
		take_refusal(upstream, frame_text(frame));
		return;
	}
	part->replies -= !subscribed || *frame->data == '%';
	if (part->request) {
		upstream->worker->listener->reply(part, frame);
	} else if (!upstream->greeting &&
		   (upstream->lane == LANE_REPLICA || upstream->lane == LANE_REPLICATION)) {
		upstream->worker->listener->replica_reply(upstream, frame_text(frame));
		if (!upstream_is_open(upstream))
			return;
	}
	if (part->replies)
		return;
	if (upstream->greeting) {
		upstream->greeting = false;
		login_note_acceptance(upstream->login, upstream->node);
		upstream_schedule(upstream);
	}
	upstream_drop_first(upstream);
}

/* A long reply that nobody wants any more is thrown away as it comes. */
static void skip_unwanted(struct upstream *upstream)
{
	const struct redis_request *request = upstream->first ? upstream->first->request : nullptr;
	size_t size = MIN(upstream->scan.offset, buffer_size(&upstream->input));

	if (upstream->use != UPSTREAM_SHARED || upstream->fences || !request || !size ||
	    upstream->worker->listener->is_wanted(request))
		return;
	buffer_consume(&upstream->input, size);
	upstream->scan.offset -= size;
}

/* Most of a transaction's replies say nothing, and are not worth a frame each. Returns whether
 * that was all of the input. */
static bool skip_queued(struct upstream *upstream)
{
	struct part *part = upstream->first;
	struct text input = buffer_text(&upstream->input);
	size_t size = 0;

	if (!part || upstream->fences || upstream->scan.offset)
		return false;
	for (; part->until_exec > 1; part->until_exec--, part->replies--) {
		if (input.size - size >= 9 && !memcmp(input.data + size, "+QUEUED\r\n", 9))
			size += 9;
		else if (input.size - size >= 5 && !memcmp(input.data + size, "+OK\r\n", 5))
			size += 5;
		else
			break;
	}
	buffer_consume(&upstream->input, size);
	return size == input.size;
}

static void take_replies(struct upstream *upstream)
{
	while (upstream_is_open(upstream) && buffer_size(&upstream->input)) {
		if (upstream->input.block[upstream->input.start] == '+' && skip_queued(upstream))
			return;

		enum scan_result result =
			upstream->fences ? fence_scan(upstream)
					 : reply_scan(&upstream->scan,
						      upstream->input.block + upstream->input.start,
						      buffer_size(&upstream->input));

		if (result == SCAN_INVALID)
			upstream_fail(upstream, "it does not speak the Redis protocol");
		else if (result == SCAN_PARTIAL)
			skip_unwanted(upstream);
		if (result != SCAN_WHOLE)
			return;

		struct io_frame frame = { upstream->input.block + upstream->input.start,
					  upstream->scan.offset, &upstream->input };

		upstream->scan = (struct reply_scan){ 0 };
		take_reply(upstream, &frame);
		frame_finish(&frame);
	}
}

static void note_life(struct upstream *upstream)
{
	struct node_state *node = upstream_node(upstream);

	if (node->hung)
		log_info("%s answers again", show_node(&node->known).text);
	upstream->answered = true;
	upstream->active_at = node->heard_at = upstream->worker->loop.now;
	node->suspect_until = node->down_since = 0;
	node->hung = false;
}

static void receive(struct upstream *upstream)
{
	for (int reads = 0;
	     upstream_is_open(upstream) && upstream->stream.readable && !upstream->paused;) {
		if (reads++ == READS_PER_TURN) {
			upstream_schedule(upstream);
			return;
		}

		ssize_t got =
			stream_read(&upstream->stream, &upstream->input, upstream->scan.offset);

		if (got < 0) {
			upstream->login->cut_off |=
				upstream->answered && upstream->login->auth_size;
			upstream_fail(upstream, got == STREAM_ENDED
							? "it closed the connection"
							: stream_failure(&upstream->stream));
		} else if (got) {
			note_life(upstream);
			take_replies(upstream);
		}
	}
}

static void on_event(struct stream *stream)
{
	struct upstream *upstream = (struct upstream *)stream;

	receive(upstream);
	if (stream->fd != -1 && upstream->unsent)
		upstream_schedule(upstream);
}

/* Small parts are copied side by side for one write. A large one is written from where it lies.
 * `rest` is set to the first part that is left out. */
static struct text gather(struct upstream *upstream, struct part **rest)
{
	struct part *part = upstream->unsent;
	struct text piece = { part->wire.data + upstream->sent, part->wire.size - upstream->sent };
	char *gathered = upstream->worker->gathered;
	size_t size = 0;

	*rest = part->next;
	if (upstream->greeting || !part->next || piece.size >= WORTH_GATHERING)
		return piece;
	while (piece.size < WORTH_GATHERING && size + piece.size <= GATHER_SIZE) {
		memcpy(gathered + size, piece.data, piece.size);
		size += piece.size;
		part = part->next;
		if (!part)
			break;
		piece = part->wire;
	}
	*rest = part;
	return (struct text){ gathered, size };
}

static void note_short_write(struct upstream *upstream, size_t sent)
{
	for (upstream->sent += sent; upstream->sent >= upstream->unsent->wire.size;
	     upstream->unsent = upstream->unsent->next)
		upstream->sent -= upstream->unsent->wire.size;
}

static void transmit(struct upstream *upstream)
{
	while (upstream->unsent && upstream->stream.writable &&
	       (!upstream->greeting || upstream->unsent == upstream->first)) {
		struct part *rest;
		struct text wire = gather(upstream, &rest);
		ssize_t sent = stream_write(&upstream->stream, wire.data, wire.size);

		if (sent < 0) {
			upstream_fail(upstream, stream_failure(&upstream->stream));
			return;
		}
		if (sent && upstream->unsent == upstream->first)
			upstream->active_at = upstream->worker->loop.now;
		if ((size_t)sent < wire.size) {
			note_short_write(upstream, sent);
		} else {
			upstream->unsent = rest;
			upstream->sent = 0;
		}
	}
}

void upstream_connect(struct upstream *upstream)
{
	const struct credentials *credentials = &upstream->worker->options->credentials;

	upstream->stream = (struct stream){ .on_event = on_event };
	if (!upstream->error &&
	    !stream_connect(&upstream->stream, &upstream_node(upstream)->known.at,
			    upstream->worker->loop.epoll))
		upstream->error = errno;
	if (upstream->error) {
		upstream_schedule(upstream);
	} else if (credentials->tls) {
		g_autofree const char **names = credentials_tls_names(
			credentials, NODE_NAMES(&upstream_node(upstream)->known));

		stream_connect_tls(&upstream->stream, credentials->tls, names);
	}
}

static void close_unconnected(struct upstream *upstream)
{
	switch (upstream->error) {
	case UPSTREAM_NODE_HUNG:
		upstream_close(upstream, "it has stopped answering", NO_TEXT);
		break;
	case UPSTREAM_OVER_BUDGET:
		upstream_close(
			upstream, "over budget",
			LITERAL("-ERR this command needs a connection of its own to a node, and "
				"the gateway has no file descriptor or port to spare\r\n"));
		break;
	case EMFILE:
	case ENFILE:
	case EADDRNOTAVAIL:
		upstream_close(upstream, "the gateway is out of file descriptors or ports",
			       NO_TEXT);
		break;
	default:
		upstream_fail(upstream, g_strerror(upstream->error));
	}
}

/* One that is still due for a flush waits for the next turn. */
static void free_closed(struct worker *worker)
{
	for (struct upstream *upstream = LIST_FIRST(&worker->closed_upstreams), *next; upstream;
	     upstream = next) {
		next = LIST_NEXT(upstream, among_all);
		if (upstream->to_flush)
			continue;
		LIST_REMOVE(upstream, among_all);
		upstream->login->upstream_count--;
		login_release(upstream->login);
		buffer_clear(&upstream->input);
		g_clear_pointer(&upstream->scripts, g_hash_table_unref);
		g_free(upstream);
	}
}

void upstreams_flush(struct worker *worker)
{
	for (struct upstream *upstream = g_steal_pointer(&worker->upstreams_to_flush), *next;
	     upstream; upstream = next) {
		next = upstream->next_to_flush;
		upstream->to_flush = false;
		if (upstream->error && upstream_is_open(upstream))
			close_unconnected(upstream);
		receive(upstream);
		transmit(upstream);
	}
	free_closed(worker);
}
