/* Prometheus's text format, and a server for it. */
#pragma once

#include <event2/event.h>

#include "base/endpoint.h"
#include "base/forked_writer.h"

/* Starts a family. `type` is "counter", "gauge" or "histogram". */
void metric_family(GString *page, const char *name, const char *type, const char *help);
/* Label names and values come in pairs, ended by nullptr. A value may hold any bytes. */
void metric_sample_with(GString *page, const char *name, double value, const char *const *labels);
#define metric_sample(page, name, value, ...)                                                      \
	metric_sample_with(page, name, value, (const char *const[]){ __VA_ARGS__ })

struct metrics_server;

/* Answers GET /metrics with whatever `write` appends. The process must ignore SIGPIPE. */
struct metrics_server *metrics_serve(struct event_base *base, const struct endpoint *at,
				     void (*write)(GString *page, void *context), void *context,
				     GError **error);
/* The same, for a page so long that writing it would hold up the loop. */
struct metrics_server *metrics_serve_forked(struct event_base *base, const struct endpoint *at,
					    const struct forked_writer *writer, GError **error);
/* Also answers GET /healthz: with 200 while `trouble` returns nullptr, else with 503 and its text.
 */
void metrics_serve_health(struct metrics_server *server, const char *(*trouble)(void *context),
			  void *context);
void metrics_server_free(struct metrics_server *server);
