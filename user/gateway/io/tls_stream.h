/* The half of a stream that speaks TLS, for stream.c alone. It still does no I/O for data: it turns
 * a read or a write into a transfer of encrypted bytes, so those go in batches too. */
#pragma once

#include "gateway/io/stream.h"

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
