/* One thread's event loop: it waits for streams, and keeps the time. */
#pragma once

#include "gateway/io/gathering.h"
#include "gateway/io/stream.h"

struct loop {
	int epoll;
	int64_t now; /* milliseconds, as of the last wait */
	struct io_batch batch;
	struct gathering gathering;
};

/* False, with errno set, on failure. Close the loop either way. */
bool loop_open(struct loop *loop);
void loop_close(struct loop *loop);
/* Each is called once, by the thread that runs the loop. The first returns false, with errno set,
 * if io_uring was asked for and is refused; the loop works without it. */
bool loop_enter(struct loop *loop, bool io_uring);
void loop_leave(struct loop *loop);

/* Waits that many milliseconds at most, and calls each stream that has an event. */
void loop_wait(struct loop *loop, int milliseconds);
