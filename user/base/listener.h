/* A TCP or Unix listener on a libevent loop. */
#pragma once

#include <event2/listener.h>

#include "base/endpoint.h"

/* Accepted sockets do not block. Free the listener with evconnlistener_free(). */
struct evconnlistener *listen_on(struct event_base *base, const struct endpoint *at,
				 evconnlistener_cb accepted, void *context, GError **error);
/* It replaces a socket file on which nothing listens. The caller removes the file in the end. */
struct evconnlistener *listen_on_path(struct event_base *base, const char *path, mode_t mode,
				      evconnlistener_cb accepted, void *context, GError **error);
