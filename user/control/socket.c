#include "control/socket.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/forked_writer.h"
#include "config/config.h"

#define SOCKET_NAME "control.sock"

enum { MOST_CALLS = 256, MOST_REQUEST_BYTES = MAX_CONFIG_BYTES + (1 << 20) };
enum { TRANSFER_SECONDS = 30 };

struct control {
	struct event_base *base;
	struct evconnlistener *listener;
	int folder;
	GHashTable *calls;
	control_handler *handle;
	void *user;

	/* One child at a time writes a report, for the calls that came before it began. */
	struct report_maker maker;
	struct forked_write *child;
	GQueue served, waiting;
};

struct call {
	struct control *control;
	struct bufferevent *stream;
};

/* Through the folder's descriptor, since a socket's path has room for only 107 bytes. */
static struct sockaddr_un socket_in(int folder)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" SOCKET_NAME,
		 folder);
	return address;
}

static void call_free(void *pointer)
{
	struct call *call = pointer;

	bufferevent_free(call->stream);
	g_free(call);
}

static void hang_up(struct bufferevent *stream, void *pointer)
{
	struct control *control = ((struct call *)pointer)->control;

	g_hash_table_remove(control->calls, pointer);
	evconnlistener_enable(control->listener);
}

static void hang_up_on_event(struct bufferevent *stream, short what, void *call)
{
	hang_up(stream, call);
}

static char *reply_text(json_t *result, const GError *error)
{
	g_autoptr(json_t) reply =
		error ? json_pack("{so sb}", "error", json_text(error->message), "needs_force",
				  error->code == FAILURE_NEEDS_FORCE)
		      : json_pack("{sO}", "result", result);

	return json_dumps(reply, JSON_COMPACT | JSON_REAL_PRECISION(12));
}

static void hang_up_once_sent(struct call *call, bool more)
{
	bufferevent_setcb(call->stream, nullptr, hang_up, hang_up_on_event, call);
	if (more)
		return;
	shutdown(bufferevent_getfd(call->stream), SHUT_WR); /* libevent closes it only later */
	hang_up(call->stream, call);
}

static void send_now(struct call *call)
{
	struct evbuffer *output = bufferevent_get_output(call->stream);

	evbuffer_unfreeze(output, true);
	evbuffer_write(output, bufferevent_getfd(call->stream));
	evbuffer_freeze(output, true);
}

static bool queue_reply(struct call *call, json_t *result, const GError *error)
{
	g_autofree char *text = reply_text(result, error);

	return text && !bufferevent_write(call->stream, text, strlen(text));
}

void call_reply(json_t *result, const GError *error, struct call *call)
{
	hang_up_once_sent(call, queue_reply(call, result, error));
}

void call_reply_at_once(json_t *result, const GError *error, void *pointer)
{
	struct call *call = pointer;
	bool queued = queue_reply(call, result, error);

	send_now(call);
	hang_up_once_sent(call,
			  queued && evbuffer_get_length(bufferevent_get_output(call->stream)));
}

/* This process is about to end, which frees the report. */
static void write_report(GString *page, void *pointer)
{
	const struct control *control = pointer;
	char *text = reply_text(control->maker.report(control->user), nullptr);

	g_string_append(page, text ? text : "");
}

static void start_report(struct control *control);

static void send_report(struct evbuffer_file_segment *page, void *pointer)
{
	struct control *control = pointer;
	/* If the fork fails, the report is made here, though that holds up the event loop. */
	g_autoptr(json_t) report = page ? nullptr : control->maker.report(control->user);

	for (struct call *call; (call = g_queue_pop_head(&control->served));) {
		if (page)
			hang_up_once_sent(
				call, !evbuffer_add_file_segment(
					      bufferevent_get_output(call->stream), page, 0, -1));
		else
			call_reply(report, nullptr, call);
	}
	control->child = nullptr;
	start_report(control);
}

static void start_report(struct control *control)
{
	const struct forked_writer writer = { write_report, control->maker.descriptors,
					      control->maker.descriptor_count, control };

	if (control->child || !control->waiting.length)
		return;
	control->served = control->waiting;
	g_queue_init(&control->waiting);
	control->child = forked_write_start(control->base, &writer, send_report, control, nullptr);
	if (!control->child)
		send_report(nullptr, control);
}

void call_report(struct call *call, const struct report_maker *maker)
{
	/* White space tells the client that we are alive, however long the report takes. */
	send(bufferevent_getfd(call->stream), " ", 1, MSG_NOSIGNAL);
	call->control->maker = *maker;
	g_queue_push_tail(&call->control->waiting, call);
	start_report(call->control);
}

static void read_request(struct bufferevent *stream, short what, void *pointer)
{
	struct call *call = pointer;
	struct evbuffer *input = bufferevent_get_input(stream);
	g_autofree char *line =
		what & BEV_EVENT_EOF ? evbuffer_readln(input, nullptr, EVBUFFER_EOL_LF) : nullptr;
	json_t *request = line ? json_loads(line, 0, nullptr) : nullptr;
	size_t size = evbuffer_get_length(input);

	/* A client that died while it was sending also ends its stream, so the request gives the
	 * size. */
	if (!json_get_text(request, "command") ||
	    json_get_number(request, "size") != (double)size) {
		json_decref(request);
		hang_up(stream, call);
		return;
	}

	void *body = g_malloc(size);

	evbuffer_remove(input, body, size);
	bufferevent_setcb(stream, nullptr, nullptr, nullptr, nullptr);

	g_autoptr(GBytes) bytes = g_bytes_new_take(body, size);

	call->control->handle(call, request, bytes, call->control->user);
	json_decref(request);
}

static void limit_request(struct bufferevent *stream, void *call)
{
	if (evbuffer_get_length(bufferevent_get_input(stream)) > MOST_REQUEST_BYTES)
		hang_up(stream, call);
}

/* The user at the other end, or -1. */
static uid_t peer_of(int fd)
{
	struct ucred peer;

	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) })
		       ? (uid_t)-1
		       : peer.uid;
}

static void accept_call(struct evconnlistener *listener, evutil_socket_t fd,
			struct sockaddr *address, int length, void *pointer)
{
	static const struct timeval patience = { TRANSFER_SECONDS };
	struct control *control = pointer;
	uid_t caller = peer_of(fd);

	if (caller != 0 && caller != geteuid()) {
		close(fd);
		return;
	}

	struct call *call = NEW(struct call, control,
				bufferevent_socket_new(control->base, fd, BEV_OPT_CLOSE_ON_FREE));

	g_hash_table_add(control->calls, call);
	bufferevent_setcb(call->stream, limit_request, nullptr, read_request, call);
	bufferevent_set_timeouts(call->stream, &patience, &patience);
	bufferevent_set_max_single_write(call->stream, 1 << 20);
	bufferevent_enable(call->stream, EV_READ);
	if (g_hash_table_size(control->calls) >= MOST_CALLS)
		evconnlistener_disable(listener);
}

static void close_listener(struct control *control)
{
	g_clear_pointer(&control->listener, evconnlistener_free);
	close_descriptor(&control->folder);
}

bool control_listen_again(struct control *control, const char *state_dir, GError **error)
{
	auto_close int folder = open(state_dir, O_PATH | O_CLOEXEC);
	struct sockaddr_un address = socket_in(folder);

	if (folder < 0)
		return fail(error, "cannot open %s: %m", state_dir);
	unlinkat(folder, SOCKET_NAME, 0);

	mode_t mask = umask(0177);
	struct evconnlistener *listener = evconnlistener_new_bind(
		control->base, accept_call, control, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC,
		SOMAXCONN, (struct sockaddr *)&address, sizeof(address));

	umask(mask);
	if (!listener)
		return fail(error, "cannot make the control socket in %s: %m", state_dir);
	close_listener(control);
	control->listener = listener;
	control->folder = folder;
	folder = -1;
	return true;
}

struct control *control_listen(struct event_base *base, const char *state_dir,
			       control_handler *handle, void *user, GError **error)
{
	struct control *control =
		NEW(struct control, base, nullptr, -1,
		    g_hash_table_new_full(nullptr, nullptr, call_free, nullptr), handle, user);

	if (control_listen_again(control, state_dir, error))
		return control;
	control_free(control);
	return nullptr;
}

bool control_is_lost(const char *state_dir)
{
	g_autofree char *path = g_build_filename(state_dir, SOCKET_NAME, nullptr);

	return access(path, F_OK) && errno == ENOENT;
}

void control_stop_listening(struct control *control)
{
	unlinkat(control->folder, SOCKET_NAME, 0);
}

void control_free(struct control *control)
{
	GHashTableIter iterator;
	struct call *call;

	if (!control)
		return;
	g_clear_pointer(&control->child, forked_write_cancel);
	g_queue_clear(&control->served);
	g_queue_clear(&control->waiting);
	g_hash_table_iter_init(&iterator, control->calls);
	while (g_hash_table_iter_next(&iterator, (void **)&call, nullptr))
		send_now(call);
	g_hash_table_unref(control->calls);
	close_listener(control);
	g_free(control);
}

static void set_patience(int fd, int seconds)
{
	const struct timeval patience = { seconds };

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
}

static bool fail_silent(const char *state_dir, int seconds, GError **error)
{
	return fail_as(error, FAILURE_TIMEOUT,
		       "the controller in %s has not answered for %d seconds; if that lasts, "
		       "restart it, which keeps every connection",
		       state_dir, seconds);
}

static bool connect_to(int fd, const char *state_dir, int seconds, GError **error)
{
	auto_close int folder = open(state_dir, O_PATH | O_CLOEXEC);
	struct sockaddr_un address = socket_in(folder);

	if (folder >= 0 && !connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return true;
	if (errno == EAGAIN)
		return fail_silent(state_dir, seconds, error);
	if (errno == ENOENT || errno == ECONNREFUSED)
		return fail_as(error, FAILURE_NO_CONTROLLER,
			       "no controller is running in %s; start one with `ringlb run "
			       "CONFIG`, or name its --state-dir",
			       state_dir);
	return fail(error, "cannot reach the controller in %s: %m%s", state_dir,
		    errno == EACCES ? "; run this as root" : "");
}

static bool send_all(int fd, const char *data, size_t size)
{
	for (ssize_t sent; size; data += sent, size -= sent)
		if ((sent = send(fd, data, size, MSG_NOSIGNAL)) < 0)
			return false;
	return true;
}

/* On false, errno says why the reply may be incomplete. */
static bool exchange(int fd, const json_t *request, GBytes *body, GString *reply)
{
	g_autofree char *line = json_dumps(request, JSON_COMPACT);
	char buffer[65536];
	ssize_t size;

	if (!line || !send_all(fd, line, strlen(line)) || !send_all(fd, "\n", 1) ||
	    (body && !send_all(fd, g_bytes_get_data(body, nullptr), g_bytes_get_size(body))) ||
	    shutdown(fd, SHUT_WR))
		return false;
	while ((size = TEMP_FAILURE_RETRY(read(fd, buffer, sizeof(buffer)))) > 0) {
		if (!reply->len)
			set_patience(fd, TRANSFER_SECONDS);
		g_string_append_len(reply, buffer, size);
	}
	return !size;
}

json_t *control_call(const char *state_dir, json_t *request, GBytes *body, int seconds,
		     GError **error)
{
	g_autoptr(json_t) taken = request;
	g_autoptr(GString) text = g_string_new(nullptr);
	auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (!request)
		return fail_null(error, "an argument is not valid UTF-8");
	if (fd < 0)
		return fail_null(error, "cannot make a socket: %m");
	set_patience(fd, seconds);
	if (!connect_to(fd, state_dir, seconds, error))
		return nullptr;
	json_object_set_new(taken, "size",
			    json_integer(body ? (json_int_t)g_bytes_get_size(body) : 0));

	bool silent = !exchange(fd, taken, body, text) && errno == EAGAIN;
	g_autoptr(json_t) reply = json_loadb(text->str, text->len, 0, nullptr);

	if (json_object_get(reply, "result"))
		return json_incref(json_object_get(reply, "result"));
	if (json_get_text(reply, "error"))
		fail_as(error,
			json_get_flag(reply, "needs_force") ? FAILURE_NEEDS_FORCE : FAILURE_REFUSED,
			"%s", json_get_text(reply, "error"));
	else if (silent)
		fail_silent(state_dir, text->len ? TRANSFER_SECONDS : seconds, error);
	else if (geteuid() && geteuid() != peer_of(fd))
		fail(error, "the controller answers only root, and the user that runs it");
	else
		fail(error, "the controller ended without an answer; see `ringlb status` for "
			    "whether the change was made");
	return nullptr;
}
