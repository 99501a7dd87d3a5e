/* TLS on a stream. It does no I/O for data: it turns
 * a read or a write into a transfer of encrypted bytes, so those go in batches too. */
#pragma once

#include "base/tls.h"
#include "gateway/io/batch.h"
#include "gateway/io/buffer.h"
#include "gateway/io/stream_state.h"

/* Each puts a new stream under TLS. The handshake goes on through reads, and the stream is not
 * writable until it ends. `names` are as for tls_link_new(), and `now` is the loop's. */
void stream_accept_tls(struct stream *stream, struct tls_context *context, int64_t now);
void stream_connect_tls(struct stream *stream, struct tls_context *context,
			const char *const *names);
bool stream_is_in_handshake(const struct stream *stream);
/* An accepted peer has had time enough for its handshake. */
bool stream_is_overdue(const struct stream *stream, int64_t now);
/* Why a read or a write has just failed. The text outlasts the stream. */
const char *stream_failure(const struct stream *stream);

/* The rest is for stream.c. */
void tls_stream_close(struct stream *stream);
/* After an event: sends what TLS itself has to say, and holds back `writable` in the handshake. */
void tls_stream_note(struct stream *stream);
/* Says goodbye. Returns whether nothing is left to send. */
bool tls_stream_finish(const struct stream *stream);

struct transfer tls_stream_begin_read(const struct stream *stream, size_t needed);
ssize_t tls_stream_end_read(struct stream *stream, struct buffer *input,
			    const struct transfer *read);
struct transfer tls_stream_begin_write(const struct stream *stream, const char *data, size_t size);
ssize_t tls_stream_end_write(struct stream *stream, const struct transfer *write);
