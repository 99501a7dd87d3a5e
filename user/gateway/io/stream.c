#include "gateway/io/stream.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/sockets.h"

enum { MAX_WRITE = 1 << 30 }; /* the kernel cuts a longer one short, even with room to spare */
enum { KEEPALIVE_SECONDS = 60, KEEPALIVE_INTERVAL = 10 };

bool stream_watch(struct stream *stream, int epoll)
{
	struct epoll_event event = { EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, { .ptr = stream } };

	set_option(stream->fd, IPPROTO_TCP, TCP_NODELAY, true);
	set_option(stream->fd, SOL_SOCKET, SO_KEEPALIVE, true);
	set_option(stream->fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS);
	set_option(stream->fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL);
	return !epoll_ctl(epoll, EPOLL_CTL_ADD, stream->fd, &event);
}

bool stream_connect(struct stream *stream, const struct endpoint *to, int epoll)
{
	static const struct linger reset = { .l_onoff = true };
	struct sockaddr_storage address;
	socklen_t size = endpoint_to_socket(to, &address);
	int fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return false;
	stream->fd = fd;
	if (!setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)) &&
	    (!connect(fd, (struct sockaddr *)&address, size) || errno == EINPROGRESS) &&
	    stream_watch(stream, epoll))
		return true;

	int cause = errno;

	close(fd);
	errno = cause;
	return false;
}

void stream_close(struct stream *stream)
{
	if (stream->tls)
		tls_stream_close(stream);
	close(stream->fd);
}

void stream_note(struct stream *stream, uint32_t events)
{
	stream->hung_up |= !!(events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR));
	stream->readable |= stream->hung_up || events & EPOLLIN;
	stream->writable |= !!(events & (EPOLLOUT | EPOLLHUP | EPOLLERR));
	if (stream->tls)
		tls_stream_note(stream);
	stream->on_event(stream);
}

struct transfer stream_begin_read(const struct stream *stream, struct buffer *input, size_t needed)
{
	if (G_UNLIKELY(stream->tls))
		return tls_stream_begin_read(stream, needed);

	char *at = buffer_reserve_input(input, needed);
	size_t missing = needed > buffer_size(input) ? needed - buffer_size(input) : 0;
	/* Reading no further than the end of a large message lets its block be handed over without
	 * a copy. */
	size_t room = MIN(input->capacity - input->end, CLAMP(missing, USUAL_READ, LARGEST_STEP));

	return (struct transfer){ stream->fd, false, at, room };
}

static ssize_t outcome(const struct transfer *transfer)
{
	if (transfer->result >= 0)
		return transfer->result;
	errno = (int)-transfer->result;
	return errno == EAGAIN ? 0 : STREAM_FAILED;
}

ssize_t stream_end_read(struct stream *stream, struct buffer *input, const struct transfer *read)
{
	if (G_UNLIKELY(stream->tls))
		return tls_stream_end_read(stream, input, read);

	ssize_t got = read->result;

	input->end += MAX(got, 0);
	if (!buffer_size(input))
		buffer_clear(input);
	/* A short read has emptied the socket, which saves the call that would say so. */
	stream->readable = got == (ssize_t)read->size || (got > 0 && stream->hung_up);
	return got ? outcome(read) : STREAM_ENDED;
}

[[gnu::flatten]] ssize_t stream_read(struct stream *stream, struct buffer *input, size_t needed)
{
	struct transfer read = stream_begin_read(stream, input, needed);

	transfer_run(&read);
	return stream_end_read(stream, input, &read);
}

struct transfer stream_begin_write(const struct stream *stream, const char *data, size_t size)
{
	if (G_UNLIKELY(stream->tls))
		return tls_stream_begin_write(stream, data, size);
	return (struct transfer){ stream->fd, true, (char *)data, MIN(size, MAX_WRITE) };
}

ssize_t stream_end_write(struct stream *stream, const struct transfer *write)
{
	if (G_UNLIKELY(stream->tls))
		return tls_stream_end_write(stream, write);
	stream->writable = write->result == (ssize_t)write->size;
	return outcome(write);
}

[[gnu::flatten]] ssize_t stream_write(struct stream *stream, const char *data, size_t size)
{
	struct transfer write = stream_begin_write(stream, data, size);

	transfer_run(&write);
	return stream_end_write(stream, &write);
}

static int unacknowledged(const struct stream *stream)
{
	int bytes = 0;

	ioctl(stream->fd, SIOCOUTQ, &bytes);
	return bytes;
}

bool stream_is_acknowledged(const struct stream *stream)
{
	return !unacknowledged(stream);
}

bool stream_finish(const struct stream *stream)
{
	struct tcp_info info = { 0 };
	socklen_t size = sizeof(info);

	if (stream->tls && !tls_stream_finish(stream))
		return false;
	/* What is written to a Unix socket is with the peer at once. */
	if (getsockopt(stream->fd, IPPROTO_TCP, TCP_INFO, &info, &size))
		return true;
	/* Only once: every call wakes epoll, even one that changes nothing. */
	if (info.tcpi_state == TCP_ESTABLISHED || info.tcpi_state == TCP_CLOSE_WAIT)
		shutdown(stream->fd, SHUT_WR);
	/* The FIN counts as one. After a reset or a timeout, the count stays where it was. */
	return unacknowledged(stream) <= 1 || info.tcpi_state == TCP_CLOSE;
}

bool stream_is_unix(const struct stream *stream)
{
	int family = AF_UNSPEC;

	getsockopt(stream->fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(family) });
	return family == AF_UNIX;
}

struct endpoint stream_endpoint(const struct stream *stream, bool peer)
{
	struct sockaddr_storage address = { .ss_family = AF_INET };
	socklen_t size = sizeof(address);

	if (peer)
		getpeername(stream->fd, (struct sockaddr *)&address, &size);
	else
		getsockname(stream->fd, (struct sockaddr *)&address, &size);
	if (address.ss_family == AF_UNIX)
		return (struct endpoint){ address_from_ipv4(htonl(INADDR_LOOPBACK)) };
	return endpoint_from_socket((struct sockaddr *)&address);
}
