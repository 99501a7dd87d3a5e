/* A socket under edge-triggered epoll, in the clear or with TLS. It is registered once, and
 * remembers what it may do. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/endpoint.h"
#include "gateway/io/batch.h"
#include "gateway/io/buffer.h"
#include "gateway/io/tls_stream.h"

bool stream_watch(struct stream *stream, int epoll);
/* Starts to connect, and watches the socket. False, with errno set, on failure. However the socket
 * is closed, even by a crash, it is reset: the kernel never delivers its data late, and its port is
 * free at once. */
bool stream_connect(struct stream *stream, const struct endpoint *to, int epoll);
void stream_close(struct stream *stream);
void stream_note(struct stream *stream, uint32_t events);
/* Ends the output. Returns whether the peer has all of it, or never will; if not, ask again. */
bool stream_finish(const struct stream *stream);
/* The peer's kernel has all that was written. */
bool stream_is_acknowledged(const struct stream *stream);
bool stream_is_unix(const struct stream *stream);
/* Either end of a Unix socket reads as loopback, with no port. */
struct endpoint stream_endpoint(const struct stream *stream, bool peer);

/* Each returns the bytes moved, which may be none. STREAM_FAILED leaves errno set. The message at
 * the front of `input` is known to be `needed` bytes long at least. A write that follows a short
 * one must go on where that left off. */
ssize_t stream_read(struct stream *stream, struct buffer *input, size_t needed);
ssize_t stream_write(struct stream *stream, const char *data, size_t size);

/* The same in two halves, for a batch to run the transfer in between. */
struct transfer stream_begin_read(const struct stream *stream, struct buffer *input, size_t needed);
ssize_t stream_end_read(struct stream *stream, struct buffer *input, const struct transfer *read);
struct transfer stream_begin_write(const struct stream *stream, const char *data, size_t size);
ssize_t stream_end_write(struct stream *stream, const struct transfer *write);
