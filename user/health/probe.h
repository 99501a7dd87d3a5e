/* One probe: it asks a check's question over a transport, and judges the answer.
 * Times are microseconds, by g_get_monotonic_time(). */
#pragma once

#include <event2/event.h>

#include "health/checks.h"
#include "health/hooks.h"
#include "health/packet.h"

struct probe;

/* What all probes share. */
struct probe_context {
	struct event_base *base;
	struct prober_hooks hooks;
	void (*updated)(struct probe *probe); /* a transport's last call for each event */
	int file_limit;			      /* of this process */
	struct raw_stack *raw;
	GQueue idle_sockets; /* see socket.c */
};

struct probe {
	/* Set by the scheduler. */
	struct probe_context *context;
	void *target;
	struct endpoint backend;
	const struct probe_path *path;
	struct question question;

	const struct transport *transport; /* nullptr unless the probe is open */
	void *connection;		   /* the transport's own */
	struct probe_source source;
	GString *output; /* all that there is to send; it only grows */
	GString *answer; /* decrypted */
	struct tls_link *tls;
	bool asked; /* the request is in the output */
	size_t received;
	enum probe_result result; /* may be known before the probe is over */
	GError *error;
	bool connected, over;
	bool heard;   /* the backend sent something */
	bool excused; /* the deadline has been moved for a stall */
	int64_t started, deadline, pause;
	int64_t wake; /* when probe_wake() is due */
};

/* Carries a probe's bytes, and reports through the last three functions of this file. */
struct transport {
	/* False with no error means that no port or descriptor is free just now. */
	bool (*open)(struct probe *probe, GError **error);
	/* Sends what has not arrived yet, be it the SYN or `output`. Repeated after each pause. */
	bool (*send)(struct probe *probe, GError **error);
	/* Resets the connection, which leaves no TIME_WAIT on either side. */
	void (*close)(struct probe *probe);
};

extern const struct transport socket_transport, raw_transport, command_transport;

void close_idle_sockets(struct probe_context *context);

/* Starts the probe if it is not open, and else sends again or gives up. */
void probe_wake(struct probe *probe);
/* Makes it ready to start again. Calls no hook unless the probe is over. */
void probe_close(struct probe *probe);

void probe_connected(struct probe *probe);
void probe_received(struct probe *probe, const void *data, size_t size);
void probe_ended(struct probe *probe, enum ending ending);
