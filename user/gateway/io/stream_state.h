/* What a stream is, for both of its transports. stream.h has its functions. */
#pragma once

struct stream {
	int fd;
	bool readable, writable;
	bool hung_up; /* the end of the stream is on its way in */
	void (*on_event)(struct stream *stream);
	struct tls_stream *tls; /* or nullptr */
};

enum { STREAM_FAILED = -1, STREAM_ENDED = -2 };
