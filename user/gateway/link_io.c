#include "gateway/link_io.h"

#include <errno.h>

#include "base/log.h"
#include "gateway/fence.h"

enum { WORTH_GATHERING = 16 << 10, READS_PER_TURN = 8 };

/* The node closes the link with an error, or sends what nobody asked for. */
static void take_refusal(struct link *link, struct text reply)
{
	if (is_login_refusal(reply) && link_node(link)->known.slot_count)
		login_note_refusal(link->login, link->node, link->worker->routes.primary_count);
	link_close(link, "it spoke out of turn", is_error(reply) ? reply : NO_TEXT);
}

/* A subscribed link answers a command with any number of pushes, so each part ends with a HELLO,
 * and only its reply counts. */
static void take_reply(struct link *link, struct frame *frame)
{
	bool subscribed = link->use == LINK_SUBSCRIBED && !link->greeting;

	if (subscribed) {
		bool push = *frame->data == '>';

		link->worker->listener->overhear(link, frame);
		if (push || !link_is_open(link))
			return;
	}

	struct part *part = link->first;

	if (!part || (part == link->unsent && part->replies == 1) ||
	    (link->greeting && is_error(frame_text(frame)))) {
		take_refusal(link, frame_text(frame));
		return;
	}
	part->replies -= !subscribed || *frame->data == '%';
	if (part->request)
		link->worker->listener->reply(part, frame);
	if (part->replies)
		return;
	if (link->greeting) {
		link->greeting = false;
		login_note_acceptance(link->login, link->node);
		link_schedule(link);
	}
	link_drop_first(link);
}

/* A long reply that nobody wants any more is thrown away as it comes. */
static void skip_unwanted(struct link *link)
{
	const struct request *request = link->first ? link->first->request : NULL;
	size_t size = MIN(link->scan.offset, buffer_size(&link->input));

	if (link->use != LINK_SHARED || link->fences || !request || !size ||
	    link->worker->listener->is_wanted(request))
		return;
	buffer_consume(&link->input, size);
	link->scan.offset -= size;
}

static void take_replies(struct link *link)
{
	while (link_is_open(link) && buffer_size(&link->input)) {
		enum scan_result result =
			link->fences
				? fence_scan(link)
				: reply_scan(&link->scan, link->input.block + link->input.start,
					     buffer_size(&link->input));

		if (result == SCAN_INVALID)
			link_fail(link, "it does not speak the Redis protocol");
		else if (result == SCAN_PARTIAL)
			skip_unwanted(link);
		if (result != SCAN_WHOLE)
			return;

		struct frame frame = { link->input.block + link->input.start, link->scan.offset,
				       &link->input };

		link->scan = (struct reply_scan){ 0 };
		take_reply(link, &frame);
		frame_finish(&frame);
	}
}

static void note_life(struct link *link)
{
	struct node *node = link_node(link);

	if (node->hung)
		log_info("%s answers again", show_node(&node->known).text);
	link->answered = true;
	link->active_at = node->heard_at = link->worker->loop.now;
	node->suspect_until = node->down_since = 0;
	node->hung = false;
}

static void receive(struct link *link)
{
	for (int reads = 0; link_is_open(link) && link->stream.readable && !link->paused;) {
		if (reads++ == READS_PER_TURN) {
			link_schedule(link);
			return;
		}

		ssize_t got = stream_read(&link->stream, &link->input, link->scan.offset);

		if (got < 0) {
			link->login->cut_off |= link->answered && link->login->auth_size;
			link_fail(link, got == STREAM_ENDED ? "it closed the connection"
							    : g_strerror(errno));
		} else if (got) {
			note_life(link);
			take_replies(link);
		}
	}
}

static void on_event(struct stream *stream)
{
	struct link *link = (struct link *)stream;

	receive(link);
	if (stream->fd != -1 && link->unsent)
		link_schedule(link);
}

/* Small parts are copied side by side for one write. A large one is written from where it lies.
 * `rest` is set to the first part that is left out. */
static struct text gather(struct link *link, struct part **rest)
{
	struct part *part = link->unsent;
	struct text piece = { part->wire.data + link->sent, part->wire.size - link->sent };
	char *gathered = link->worker->gathered;
	size_t size = 0;

	*rest = part->next;
	if (link->greeting || !part->next || piece.size >= WORTH_GATHERING)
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

static void note_short_write(struct link *link, size_t sent)
{
	for (link->sent += sent; link->sent >= link->unsent->wire.size;
	     link->unsent = link->unsent->next)
		link->sent -= link->unsent->wire.size;
}

static void transmit(struct link *link)
{
	while (link->unsent && link->stream.writable &&
	       (!link->greeting || link->unsent == link->first)) {
		struct part *rest;
		struct text wire = gather(link, &rest);
		ssize_t sent = stream_write(&link->stream, wire.data, wire.size);

		if (sent < 0) {
			link_fail(link, g_strerror(errno));
			return;
		}
		if (sent && link->unsent == link->first)
			link->active_at = link->worker->loop.now;
		if ((size_t)sent < wire.size) {
			note_short_write(link, sent);
		} else {
			link->unsent = rest;
			link->sent = 0;
		}
	}
}

void link_connect(struct link *link)
{
	link->stream = (struct stream){ .on_event = on_event };
	if (!link->error &&
	    !stream_connect(&link->stream, &link_node(link)->known.at, link->worker->loop.epoll))
		link->error = errno;
	if (link->error)
		link_schedule(link);
}

static void close_unconnected(struct link *link)
{
	switch (link->error) {
	case LINK_NODE_HUNG:
		link_close(link, "it has stopped answering", NO_TEXT);
		break;
	case LINK_OVER_BUDGET:
		link_close(link, "over budget",
			   LITERAL("-ERR this command needs a connection of its own to a node, and "
				   "the gateway has no file descriptor or port to spare\r\n"));
		break;
	case EMFILE:
	case ENFILE:
	case EADDRNOTAVAIL:
		link_close(link, "the gateway is out of file descriptors or ports", NO_TEXT);
		break;
	default:
		link_fail(link, g_strerror(link->error));
	}
}

/* One that is still due for a flush waits for the next turn. */
static void free_closed(struct worker *worker)
{
	for (struct link *link = LIST_FIRST(&worker->closed_links), *next; link; link = next) {
		next = LIST_NEXT(link, among_all);
		if (link->to_flush)
			continue;
		LIST_REMOVE(link, among_all);
		link->login->link_count--;
		login_release(link->login);
		buffer_clear(&link->input);
		g_clear_pointer(&link->scripts, g_hash_table_unref);
		g_free(link);
	}
}

void links_flush(struct worker *worker)
{
	for (struct link *link = g_steal_pointer(&worker->links_to_flush), *next; link;
	     link = next) {
		next = link->next_to_flush;
		link->to_flush = false;
		if (link->error && link_is_open(link))
			close_unconnected(link);
		receive(link);
		transmit(link);
	}
	free_closed(worker);
}
