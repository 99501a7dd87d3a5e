/* One thread's event loop: it waits for streams, and keeps the time. */
#pragma once

#include "gateway/io/stream.h"

struct loop {
	int epoll;
	int64_t now; /* milliseconds, as of the last wait */
	struct io_batch batch;
	uint32_t events, last_events; /* since loop_note_load(), and in the last wait */
	bool crowded;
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
/* Call it ten times a second, with the number of peers that have sent something meanwhile. */
void loop_note_load(struct loop *loop, uint32_t active_peers);
