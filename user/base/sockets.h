/* Non-blocking sockets in an event loop. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

/* Non-blocking, and closed on exec. */
int open_socket(int family, int type, int protocol);
bool set_option(int fd, int level, int option, int value);

/* Calls back until close_watched(), which also closes the socket. So does a failure. */
struct event *watch_socket(struct event_base *base, int fd, short events,
			   event_callback_fn callback, void *user);
void close_watched(struct event *event);

/* Raises the limit on open files as far as the process may, and returns it. */
uint32_t raise_file_limit(void);
