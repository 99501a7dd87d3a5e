#include "redis/connection.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "base/sockets.h"

enum { READ_BYTES = 16 << 10, LARGEST_REPLY = 64 << 20, TLS_ALERT = 21 };

struct connection {
	int fd;
	struct event *event;  /* nullptr without a loop */
	struct tls_link *tls; /* or nullptr */
	loss_handler *lost;
	void *user;
	redisReader *reader;
	GQueue handlers;
	GString *commands; /* that wait for the handshake */
	GString *output;
	size_t unanswered; /* bytes since the last whole reply */
	int error;	   /* of a write; it is reported once all that came has been read */
	bool connected, heard;
	bool in_event, over, closed;
};

static void add_output(const void *data, size_t size, void *connection)
{
	g_string_append_len(((struct connection *)connection)->output, data, (gssize)size);
}

static void flush(struct connection *connection)
{
	GString *commands = connection->commands, *output = connection->output;

	if (!connection->tls)
		add_output(commands->str, commands->len, connection);
	if (!connection->tls || (tls_is_ready(connection->tls) &&
				 tls_write(connection->tls, commands->str, commands->len)))
		g_string_truncate(commands, 0);
	if (!output->len)
		return;

	ssize_t sent = send(connection->fd, output->str, output->len, MSG_NOSIGNAL);

	connection->connected |= sent > 0;
	g_string_erase(output, 0, MAX(sent, 0));
	if (sent < 0 && errno != EAGAIN)
		connection->error = errno;
}

static void lose(struct connection *connection, const char *reason, bool lasting)
{
	connection->over = true;
	if (connection->event)
		event_del(connection->event);
	connection->lost(reason, lasting, connection->user);
}

static void take_replies(struct connection *connection, const char *data, size_t size)
{
	connection->unanswered += size;
	redisReaderFeed(connection->reader, data, size);
	while (!connection->over) {
		g_autoptr(redisReply) reply = nullptr;

		if (redisReaderGetReply(connection->reader, (void **)&reply) != REDIS_OK)
			lose(connection, connection->reader->errstr, false);
		else if (connection->unanswered > LARGEST_REPLY)
			lose(connection, "its reply is too long", false);
		else if (!reply)
			return;
		else if (!connection->handlers.length)
			lose(connection, "it sent a reply that nothing asked for", false);
		else {
			connection->unanswered = 0;
			((reply_handler *)g_queue_pop_head(&connection->handlers))(
				&reply, connection->user);
		}
	}
}

/* With 0 for an orderly end. */
static void take_ending(struct connection *connection, int code)
{
	bool may_want_tls = !connection->tls && !connection->heard &&
			    (!code || code == ECONNRESET || code == EPIPE);
	g_autofree char *reason = g_strconcat(
		code ? g_strerror(code) : "it closed the connection",
		may_want_tls ? "; if it takes only TLS, give --cluster-tls, or the pool `tls: true`"
			     : "",
		nullptr);

	lose(connection, reason, false);
}

static void decrypt(struct connection *connection, const char *data, size_t size)
{
	char plain[READ_BYTES];
	ssize_t got = 0;

	tls_feed(connection->tls, data, size);
	while (!connection->over && (got = tls_read(connection->tls, plain, sizeof(plain))) > 0)
		take_replies(connection, plain, got);
	if (got == TLS_CLOSED)
		take_ending(connection, 0);
	else if (got == TLS_FAILED)
		lose(connection, tls_failure(connection->tls), true);
}

static void connection_free(struct connection *connection)
{
	if (connection->tls && tls_is_ready(connection->tls)) {
		tls_close(connection->tls);
		send(connection->fd, connection->output->str, connection->output->len,
		     MSG_NOSIGNAL);
	}
	g_clear_pointer(&connection->event, event_free);
	close(connection->fd);
	tls_link_free(connection->tls);
	redisReaderFree(connection->reader);
	g_queue_clear(&connection->handlers);
	g_string_free(connection->commands, true);
	g_string_free(connection->output, true);
	g_free(connection);
}

static void on_event(evutil_socket_t fd, short events, void *data)
{
	struct connection *connection = data;
	char received[READ_BYTES];

	connection->in_event = true;
	while (!connection->over) {
		ssize_t size = recv(fd, received, sizeof(received), 0);

		if (size < 0 && errno == EAGAIN && !connection->error) {
			flush(connection);
			if (!connection->error)
				break;
			continue;
		}
		/* No RESP starts so, but a TLS server's alert does. */
		if (size > 0 && !connection->tls && !connection->heard && *received == TLS_ALERT)
			size = 0;
		connection->heard |= size > 0;
		if (size <= 0)
			take_ending(connection, connection->error ?: size ? errno : 0);
		else if (connection->tls)
			decrypt(connection, received, size);
		else
			take_replies(connection, received, size);
	}
	connection->in_event = false;
	if (connection->closed)
		connection_free(connection);
}

struct connection *connection_open(struct event_base *base, const struct endpoint *at,
				   const struct credentials *credentials, const char *const *names,
				   loss_handler *lost, void *user, GError **error)
{
	struct sockaddr_storage address;
	socklen_t size = endpoint_to_socket(at, &address);

	if (credentials->tls && !tls_context_refresh(credentials->tls, error))
		return nullptr;

	int fd = open_socket(address.ss_family, SOCK_STREAM, 0);

	if (fd < 0 || !set_option(fd, IPPROTO_TCP, TCP_NODELAY, true) ||
	    (connect(fd, (struct sockaddr *)&address, size) && errno != EINPROGRESS)) {
		close_descriptor(&fd);
		return fail_null(error, "%m");
	}

	struct connection *connection = NEW(struct connection, fd, .lost = lost, .user = user);

	if (base && !(connection->event = watch_socket(base, fd, EV_READ | EV_WRITE | EV_ET,
						       on_event, connection))) {
		g_free(connection);
		return fail_null(error, "out of memory");
	}
	connection->reader = redisReaderCreate();
	connection->commands = g_string_new(nullptr);
	connection->output = g_string_new(nullptr);
	if (credentials->tls) {
		g_autofree const char **accepted = credentials_tls_names(credentials, names);

		connection->tls = tls_link_new(credentials->tls, accepted, add_output, connection);
		tls_start(connection->tls);
	}
	return connection;
}

void connection_close(struct connection *connection)
{
	connection->over = connection->closed = true;
	if (!connection->in_event)
		connection_free(connection);
}

void connection_send(struct connection *connection, GBytes *command, reply_handler *handler)
{
	g_string_append_len(connection->commands, g_bytes_get_data(command, nullptr),
			    (gssize)g_bytes_get_size(command));
	g_queue_push_tail(&connection->handlers, handler);
	/* Commands that are sent together leave together. */
	if (connection->event && !connection->over)
		event_active(connection->event, EV_WRITE, 0);
}

void connection_ask(struct connection *connection, const char *command, reply_handler *handler)
{
	g_auto(GStrv) words = g_strsplit(command, " ", -1);
	char *text;
	gssize size = redisFormatCommandArgv(&text, (int)g_strv_length(words), (const char **)words,
					     nullptr);

	g_assert(size > 0);

	g_autoptr(GBytes) bytes = g_bytes_new_take(text, size);

	connection_send(connection, bytes, handler);
}

bool connection_wait(struct connection *connection, int milliseconds)
{
	bool may_send = !connection->tls || tls_is_ready(connection->tls);
	bool writes = connection->output->len || (may_send && connection->commands->len);
	struct pollfd wanted = { connection->fd, POLLIN | (writes ? POLLOUT : 0) };

	if (!poll(&wanted, 1, milliseconds))
		return false;
	on_event(connection->fd, 0, connection);
	return true;
}

const char *connection_explain_silence(const struct connection *connection)
{
	return connection->tls && connection->connected && !connection->heard
		       ? "it does not answer; does it speak TLS on that port?"
		       : "it does not answer";
}
