#include "gateway/io/tls_stream.h"

#include <errno.h>
#include <stdatomic.h>

#include "base/endpoint.h"
#include "base/log.h"

/* Bytes for one transfer. A peer that does not read leaves at most LARGEST_TRANSFER here. */
enum { USUAL_TRANSFER = 64 << 10, LARGEST_TRANSFER = 128 << 10 };
/* A record holds 16 KiB, and adds at most this much under the usual ciphers. */
enum { RECORD_BYTES = 16 << 10, RECORD_OVERHEAD = 32 };
enum { HANDSHAKE_MILLISECONDS = 30000, WARN_EVERY = 10 * G_USEC_PER_SEC };

struct tls_stream {
	struct tls_link *link;
	struct buffer incoming; /* encrypted; held only during a read */
	struct buffer outgoing; /* encrypted */
	size_t needed;		/* of the read under way */
	/* Bytes that are in `outgoing`, and have not been reported as written. Encrypted bytes
	 * cannot be taken back, so a short write reports all but the last. The caller thus still
	 * has output for as long as we do, and writes again when it may. */
	size_t unreported;
	int64_t accepted_at; /* 0 if we are the client */
	int error;	     /* an errno, which is final */
	bool ready, ended;
};

static void add_outgoing(const void *data, size_t size, void *tls)
{
	buffer_append(&((struct tls_stream *)tls)->outgoing, data, size);
}

static void start(struct stream *stream, struct tls_context *context, const char *const *names)
{
	stream->tls = g_new0(struct tls_stream, 1);
	stream->tls->link = tls_link_new(context, names, add_outgoing, stream->tls);
	stream->writable = false;
}

void stream_accept_tls(struct stream *stream, struct tls_context *context, int64_t now)
{
	start(stream, context, nullptr);
	stream->tls->accepted_at = now;
}

void stream_connect_tls(struct stream *stream, struct tls_context *context,
			const char *const *names)
{
	start(stream, context, names);
	tls_start(stream->tls->link);
}

bool stream_is_in_handshake(const struct stream *stream)
{
	return stream->tls && !stream->tls->ready && !stream->tls->error;
}

bool stream_is_overdue(const struct stream *stream, int64_t now)
{
	return stream_is_in_handshake(stream) &&
	       now - stream->tls->accepted_at > HANDSHAKE_MILLISECONDS;
}

const char *stream_failure(const struct stream *stream)
{
	const char *failure = stream->tls ? tls_failure(stream->tls->link) : nullptr;

	return failure ? g_intern_string(failure) : g_strerror(errno);
}

static struct transfer outgoing_transfer(const struct stream *stream)
{
	const struct buffer *outgoing = &stream->tls->outgoing;

	return (struct transfer){ stream->fd, true, buffer_data(outgoing), buffer_size(outgoing) };
}

static void note_sent(struct tls_stream *tls, const struct transfer *write)
{
	if (write->result >= 0)
		buffer_consume(&tls->outgoing, write->result);
	else if (write->result != -EAGAIN && !tls->error)
		tls->error = (int)-write->result;
}

/* Behind the caller's data they wait for its next write, which must be the one to finish it. */
static void send_own_records(const struct stream *stream)
{
	struct transfer write = outgoing_transfer(stream);

	if (!write.size || stream->tls->unreported)
		return;
	transfer_run(&write);
	note_sent(stream->tls, &write);
}

void tls_stream_note(struct stream *stream)
{
	if (stream->writable)
		send_own_records(stream);
	stream->readable |= stream->tls->error != 0;
	stream->writable &= !stream_is_in_handshake(stream);
}

bool tls_stream_finish(const struct stream *stream)
{
	struct tls_stream *tls = stream->tls;

	if (!tls->ready || tls->error || tls->unreported)
		return true;
	tls_close(tls->link);
	send_own_records(stream);
	return tls->error || !buffer_size(&tls->outgoing);
}

void tls_stream_close(struct stream *stream)
{
	tls_stream_finish(stream);
	tls_link_free(stream->tls->link);
	buffer_clear(&stream->tls->outgoing);
	g_clear_pointer(&stream->tls, g_free);
}

struct transfer tls_stream_begin_read(const struct stream *stream, size_t needed)
{
	size_t room = needed > LARGEST_TRANSFER ? LARGEST_TRANSFER : USUAL_TRANSFER;

	stream->tls->needed = needed;
	return (struct transfer){ stream->fd, false, buffer_reserve(&stream->tls->incoming, room),
				  room };
}

/* The client may see only that its connection ends. */
static void warn_of_client(const struct stream *stream)
{
	static _Atomic int64_t warned_at;
	struct sockaddr_storage peer = { .ss_family = AF_INET };
	int64_t now = g_get_monotonic_time();

	if (warned_at && now - warned_at < WARN_EVERY)
		return;
	warned_at = now;
	getpeername(stream->fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) });

	struct endpoint from = endpoint_from_socket((struct sockaddr *)&peer);

	log_warning("refused the client at %s: %s", show_endpoint(&from).text,
		    tls_failure(stream->tls->link));
}

/* Decrypts all that has come, so that no data waits here where epoll would not report it. */
static size_t decrypt(struct stream *stream, struct buffer *input, const struct transfer *read)
{
	struct tls_stream *tls = stream->tls;
	size_t before = buffer_size(input);
	ssize_t got = 0;

	tls_feed(tls->link, read->data, read->result);
	while (got >= 0 && tls_has_input(tls->link)) {
		char *at = buffer_reserve_input(input, tls->needed);

		got = tls_read(tls->link, at, input->capacity - input->end);
		input->end += MAX(got, 0);
	}
	if (!buffer_size(input))
		buffer_clear(input);
	send_own_records(stream);
	tls->ended = got == TLS_CLOSED;
	if (got == TLS_FAILED) {
		tls->error = EPROTO;
		if (tls->accepted_at)
			warn_of_client(stream);
	}
	return buffer_size(input) - before;
}

ssize_t tls_stream_end_read(struct stream *stream, struct buffer *input,
			    const struct transfer *read)
{
	struct tls_stream *tls = stream->tls;
	bool in_handshake = !tls->ready;
	size_t got = 0;

	/* After a failed write, what the peer had sent before is still read. */
	if (read->result > 0 && !tls->ended && !tls_failure(tls->link))
		got = decrypt(stream, input, read);
	else if (read->result < 0 && read->result != -EAGAIN && !tls->error)
		tls->error = (int)-read->result;
	buffer_clear(&tls->incoming);
	tls->ended |= !read->result;
	if (in_handshake) {
		tls->ready = tls_is_ready(tls->link);
		if (tls->ended && !tls->ready && !tls->error)
			tls->error = ECONNRESET;
		stream->writable = tls->ready || tls->error;
	}
	stream->hung_up |= tls->ended || tls->error;
	stream->readable =
		read->result == (ssize_t)read->size || (read->result > 0 && stream->hung_up);
	if (got || (read->result > 0 && !tls->ended && !tls_failure(tls->link)))
		return (ssize_t)got;
	errno = tls->error;
	return tls->error ? STREAM_FAILED : tls->ended ? STREAM_ENDED : 0;
}

struct transfer tls_stream_begin_write(const struct stream *stream, const char *data, size_t size)
{
	struct tls_stream *tls = stream->tls;

	if (!tls->unreported && !tls->error) {
		/* So that the records fill a block of the pool, and do not spill into a larger. */
		tls->unreported = MIN(size, LARGEST_TRANSFER - RECORD_BYTES);
		buffer_reserve(&tls->outgoing, tls->unreported + (tls->unreported / RECORD_BYTES +
								  1) * RECORD_OVERHEAD);
		if (!tls_write(tls->link, data, tls->unreported))
			tls->error = EPROTO;
	}
	return outgoing_transfer(stream);
}

ssize_t tls_stream_end_write(struct stream *stream, const struct transfer *write)
{
	struct tls_stream *tls = stream->tls;

	note_sent(tls, write);
	stream->writable = !buffer_size(&tls->outgoing);
	if (tls->error) {
		errno = tls->error;
		return STREAM_FAILED;
	}

	size_t written = tls->unreported - (tls->unreported && !stream->writable);

	tls->unreported -= written;
	return (ssize_t)written;
}
