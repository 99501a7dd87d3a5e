/* Writes a text in a forked child, which sees the caller's memory as it was at the fork. However
 * long that takes, the caller's event loop goes on. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>

#include "base/error.h"

struct forked_writer {
	void (*write)(GString *text, void *context);
	/* The child closes every descriptor but these, so that it holds no socket or lock.
	 */
	const int *descriptors;
	size_t descriptor_count;
	void *context;
};

struct forked_write;

/* Gets the text, which it may add to buffers, or nullptr. The child is already freed by then. */
typedef void forked_write_done(struct evbuffer_file_segment *text, void *user);

struct forked_write *forked_write_start(struct event_base *base, const struct forked_writer *writer,
					forked_write_done *done, void *user, GError **error);
void forked_write_cancel(struct forked_write *child);
