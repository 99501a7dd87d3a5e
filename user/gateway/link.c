#include "gateway/link.h"

#include <errno.h>
#include <unistd.h>

#include "base/log.h"

enum { IDLE_TIMEOUT = 5000, MAX_SPARE_LINKS = 256, MAX_IDLE_LOGINS = 64 };
enum { WORTH_GATHERING = 16 << 10, READS_PER_TURN = 8 };

static struct node *node_of(const struct link *link)
{
	return &link->worker->routes.nodes[link->node];
}

static void schedule(struct link *link)
{
	if (link->to_flush)
		return;
	link->to_flush = true;
	link->next_to_flush = link->worker->links_to_flush;
	link->worker->links_to_flush = link;
}

void link_enqueue(struct link *link, struct part *part)
{
	if (link->first) {
		link->last->next = part;
	} else {
		link->first = part;
		link->active_at = link->worker->loop.now;
	}
	link->last = part;
	if (!link->unsent)
		link->unsent = part;
	schedule(link);
}

void link_send(struct link *link, struct text wire, uint32_t replies)
{
	struct part *part = pool_take(sizeof(*part));

	*part = (struct part){ .wire = wire, .replies = replies, .node = link->node };
	link_enqueue(link, part);
}

static void drop_first(struct link *link)
{
	struct part *part = link->first;

	link->first = part->next;
	if (!link->first && link->use == LINK_BORROWED)
		link_release(link);
	if (part->request)
		link->worker->listener->done(part);
	else
		pool_give(part, sizeof(*part));
}

static void detach(struct link *link)
{
	if (link->use == LINK_SHARED)
		link->login->shared->pdata[link->node] = NULL;
	else
		LIST_REMOVE(link, among_private);
	link->login->spare_count -= link->use == LINK_SPARE;
	link->owner = NULL;
}

/* `refusal` is the node's own error, if it gave one. */
static void link_close(struct link *link, const char *reason, struct text refusal)
{
	if (link->stream.fd == -1)
		return;
	if (!link->error)
		close(link->stream.fd);
	link->stream.fd = -1;
	if (link->use == LINK_SUBSCRIBED)
		link->worker->listener->closing(link);
	detach(link);
	LIST_REMOVE(link, among_all);
	LIST_INSERT_HEAD(&link->worker->closed_links, link, among_all);
	count(&link->worker->stats.node_connections, -1);

	/* A node runs no command that it has not received whole, but a part may hold several. */
	for (bool sent = true; link->first; drop_first(link)) {
		struct part *part = link->first;
		bool begun = part == link->unsent && link->sent;

		sent &= part != link->unsent;
		if (part->request)
			link->worker->listener->lost(part, sent || begun, reason, refusal);
	}
	link->unsent = NULL;
}

static void link_end(struct link *link, const char *reason)
{
	link_close(link, reason, (struct text){ 0 });
}

static void link_fail(struct link *link, const char *reason)
{
	struct worker *worker = link->worker;
	struct node *node = node_of(link);

	if (link->first) {
		if (worker->loop.now >= node->suspect_until) {
			log_warning("lost %s: %s", show_endpoint(&node->known.at).text, reason);
			node->down_since = worker->loop.now;
		}
		node->suspect_until = worker->loop.now + 2 * worker->options->timeout;
		count(&worker->stats.node_failures, 1);
	}
	hub_doubt(worker->hub, &worker->hub->topology_doubted);
	link_end(link, reason);
}

void link_release(struct link *link)
{
	struct login *login = link->login;

	if (link->stream.fd == -1)
		return;
	if (link->first || link->tainted || link->use != LINK_BORROWED ||
	    login->spare_count == MAX_SPARE_LINKS) {
		link_end(link, "the client has gone");
		return;
	}
	detach(link);
	link->use = LINK_SPARE;
	link->patient = false;
	login->spare_count++;
	LIST_INSERT_HEAD(&login->spare, link, among_private);
}

/* A subscribed link answers a command with any number of pushes, so each part ends with a HELLO,
 * and only its reply counts. */
static void take_reply(struct link *link, struct frame *frame)
{
	struct part *part = link->first;
	bool subscribed = link->use == LINK_SUBSCRIBED && !link->greeting;

	if (subscribed && *frame->data == '>') {
		link->worker->listener->push(link, frame);
		return;
	}
	if (!part || (part == link->unsent && part->replies == 1) ||
	    (link->greeting && is_error(frame_text(frame)))) {
		link_close(link, "it spoke out of turn",
			   is_error(frame_text(frame)) ? frame_text(frame) : (struct text){ 0 });
		return;
	}
	part->replies -= !subscribed || *frame->data == '%';
	if (part->request)
		link->worker->listener->reply(part, frame);
	if (part->replies)
		return;
	if (link->greeting)
		schedule(link);
	link->greeting = false;
	drop_first(link);
}

/* A long reply that nobody wants any more is thrown away as it comes. */
static void skip_unwanted(struct link *link)
{
	size_t size = MIN(link->scan.offset, buffer_size(&link->input));

	if (link->use != LINK_SHARED || !link->first || !link->first->request ||
	    link->worker->listener->is_wanted(link->first->request) || !size)
		return;
	buffer_consume(&link->input, size);
	link->scan.offset -= size;
}

static void take_replies(struct link *link)
{
	while (link->stream.fd != -1 && buffer_size(&link->input)) {
		struct frame frame = { buffer_data(&link->input), 0, &link->input };
		enum scan_result result =
			reply_scan(&link->scan, frame.data, buffer_size(&link->input));

		if (result == SCAN_INVALID)
			link_fail(link, "it does not speak the Redis protocol");
		else if (result == SCAN_PARTIAL)
			skip_unwanted(link);
		if (result != SCAN_WHOLE)
			return;
		frame.size = link->scan.offset;
		link->scan = (struct reply_scan){ 0 };
		take_reply(link, &frame);
		frame_finish(&frame);
	}
}

static void receive(struct link *link)
{
	for (int reads = 0; link->stream.fd != -1 && link->stream.readable && !link->paused;) {
		if (reads++ == READS_PER_TURN) {
			schedule(link);
			return;
		}

		ssize_t got = stream_read(&link->stream, &link->input, link->scan.offset);

		if (got < 0) {
			link_fail(link, got == STREAM_ENDED ? "it closed the connection"
							    : g_strerror(errno));
		} else if (got) {
			link->active_at = link->worker->loop.now;
			node_of(link)->suspect_until = node_of(link)->down_since = 0;
			take_replies(link);
		}
	}
}

static void on_event(struct stream *stream)
{
	struct link *link = (struct link *)stream;

	receive(link);
	if (stream->fd != -1 && link->unsent)
		schedule(link);
}

void link_resume(struct link *link)
{
	link->paused = false;
	link->active_at = link->worker->loop.now;
	schedule(link);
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

static void connect_link(struct link *link)
{
	struct sockaddr_storage address;
	socklen_t size = endpoint_to_socket(&node_of(link)->known.at, &address);
	int fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	link->stream = (struct stream){ .fd = fd, .on_event = on_event };
	if (fd >= 0 && (!connect(fd, (struct sockaddr *)&address, size) || errno == EINPROGRESS) &&
	    stream_watch(&link->stream, link->worker->loop.epoll))
		return;
	link->error = errno;
	link->stream.fd = 0;
	if (fd >= 0)
		close(fd);
}

static struct link *link_open(struct worker *worker, struct login *login, uint16_t node)
{
	struct link *link = g_new(struct link, 1);
	struct text greeting;

	*link = (struct link){ .worker = worker, .login = login_hold(login), .node = node };
	login->link_count++;
	LIST_INSERT_HEAD(&worker->links, link, among_all);
	count(&worker->stats.node_connections, 1);
	connect_link(link);
	greeting.data = g_bytes_get_data(login->greeting, &greeting.size);
	link->greeting = greeting.size;
	if (link->greeting)
		link_send(link, greeting, !!login->auth_size + login->resp3);
	return link;
}

struct link *link_shared(struct worker *worker, struct login *login, uint16_t node)
{
	if (node >= login->shared->len)
		g_ptr_array_set_size(login->shared, node + 1);
	if (!login->shared->pdata[node])
		login->shared->pdata[node] = link_open(worker, login, node);
	return login->shared->pdata[node];
}

struct link *link_private(struct worker *worker, struct link_owner *owner, struct login *login,
			  uint16_t node, enum link_use use)
{
	struct link *link = LIST_FIRST(&login->spare);

	while (link && link->node != node)
		link = LIST_NEXT(link, among_private);
	if (link)
		detach(link);
	else
		link = link_open(worker, login, node);
	link->use = use;
	link->owner = owner;
	LIST_INSERT_HEAD(&owner->links, link, among_private);
	return link;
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
		g_free(link);
	}
}

void links_flush(struct worker *worker)
{
	for (struct link *link = g_steal_pointer(&worker->links_to_flush), *next; link;
	     link = next) {
		next = link->next_to_flush;
		link->to_flush = false;
		if (link->error && link->stream.fd != -1)
			link_fail(link, g_strerror(link->error));
		receive(link);
		transmit(link);
	}
	free_closed(worker);
}

/* Links outlive their last client for a while, for programs that connect for each job. */
static bool is_needless(const struct link *link)
{
	const struct worker *worker = link->worker;
	bool unused = link->login->users == link->login->link_count;

	if (link->first || link->owner)
		return false;
	if (unused && g_hash_table_size(worker->logins) > MAX_IDLE_LOGINS)
		return true;
	return (unused || link->use == LINK_SPARE) &&
	       worker->loop.now - link->active_at > IDLE_TIMEOUT;
}

static void review(struct link *link)
{
	const struct node *node = node_of(link);
	bool may_wait = link->paused || (link->patient && !link->unsent);
	bool has_no_timeout = link->patient || link->use == LINK_SUBSCRIBED;

	if (!node->member || (node->known.failed && (!node->known.slot_count || has_no_timeout)))
		link_end(link, "the cluster has given it up");
	else if (link->first && !may_wait &&
		 link->worker->loop.now - link->active_at > link->worker->options->timeout)
		link_fail(link, "it did not answer within --timeout");
	else if (is_needless(link))
		link_end(link, "idle");
}

/* Closing one link may close others, so the list is copied first. */
void links_review(struct worker *worker)
{
	g_autoptr(GPtrArray) links = g_ptr_array_new();
	struct link *link;

	LIST_FOREACH(link, &worker->links, among_all)
		g_ptr_array_add(links, link);
	for (guint i = 0; i < links->len; i++) {
		link = links->pdata[i];
		if (link->stream.fd != -1)
			review(link);
	}
}

void links_close_all(struct worker *worker)
{
	while (!LIST_EMPTY(&worker->links))
		link_end(LIST_FIRST(&worker->links), "the gateway is stopping");
	links_flush(worker);
}
