#include <event2/http.h>

#include "base/listener.h"
#include "base/log.h"
#include "base/metrics.h"

enum { TIMEOUT_SECONDS = 10, MAX_HEADERS = 16384, REST_MICROSECONDS = 100000 };
/* Each slow client keeps a page in memory, so at the limit the oldest is disconnected. */
enum { MOST_READERS = 16, MOST_WAITING = MOST_READERS };

struct metrics_server {
	struct evhttp *http;
	struct forked_writer writer;
	const char *(*trouble)(void *context);
	void *trouble_context;

	/* For pages that a child writes. Requests that wait together get the same page. */
	struct forked_write *child;
	struct event *rest; /* a pause after each page, which limits the rate of forks */
	GQueue waiting;	    /* requests */
	GQueue readers;	    /* connections */
};

static void send_page(struct evhttp_request *request)
{
	evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
			  "text/plain; version=0.0.4; charset=utf-8");
	evhttp_send_reply(request, HTTP_OK, "OK", nullptr);
}

static void answer_at_once(struct evhttp_request *request, void *data)
{
	const struct metrics_server *server = data;
	g_autoptr(GString) page = g_string_new(nullptr);

	server->writer.write(page, server->writer.context);
	evbuffer_add(evhttp_request_get_output_buffer(request), page->str, page->len);
	send_page(request);
}

static void forget_reader(struct evhttp_connection *connection, void *data)
{
	g_queue_remove(&((struct metrics_server *)data)->readers, connection);
}

static void finish_reader(struct evhttp_request *request, void *server)
{
	forget_reader(evhttp_request_get_connection(request), server);
}

static void answer_with(struct metrics_server *server, struct evhttp_request *request,
			struct evbuffer_file_segment *page)
{
	struct evhttp_connection *connection = evhttp_request_get_connection(request);

	/* Replying also frees a request whose client has left. */
	if (!connection || !page ||
	    evbuffer_add_file_segment(evhttp_request_get_output_buffer(request), page, 0, -1)) {
		evhttp_send_error(request, HTTP_SERVUNAVAIL, nullptr);
		return;
	}
	if (server->readers.length == MOST_READERS)
		evhttp_connection_free(g_queue_pop_head(&server->readers));
	g_queue_push_tail(&server->readers, connection);
	evhttp_connection_set_closecb(connection, forget_reader, server);
	evhttp_request_set_on_complete_cb(request, finish_reader, server);
	send_page(request);
}

static void answer_waiting(struct evbuffer_file_segment *page, void *data)
{
	struct metrics_server *server = data;

	server->child = nullptr;
	while (server->waiting.length)
		answer_with(server, g_queue_pop_head(&server->waiting), page);
	evtimer_add(server->rest, (&(struct timeval){ 0, REST_MICROSECONDS }));
}

static void start_snapshot(evutil_socket_t fd, short what, void *data)
{
	struct metrics_server *server = data;
	g_autoptr(GError) error = nullptr;

	if (!server->waiting.length || server->child || evtimer_pending(server->rest, nullptr))
		return;
	server->child = forked_write_start(event_get_base(server->rest), &server->writer,
					   answer_waiting, server, &error);
	if (error) {
		log_warning("metrics: %s", error->message);
		answer_waiting(nullptr, server);
	}
}

static void answer_later(struct evhttp_request *request, void *data)
{
	struct metrics_server *server = data;

	if (server->waiting.length == MOST_WAITING)
		answer_with(server, g_queue_pop_head(&server->waiting), nullptr);
	g_queue_push_tail(&server->waiting, request);
	start_snapshot(-1, 0, server);
}

static struct metrics_server *server_new(struct event_base *base, const struct endpoint *at,
					 const struct forked_writer *writer,
					 void (*answer)(struct evhttp_request *, void *),
					 GError **error)
{
	struct evconnlistener *listener = listen_on(base, at, nullptr, nullptr, error);

	if (!listener) {
		g_prefix_error(error, "metrics: ");
		return nullptr;
	}

	struct metrics_server *server = g_new(struct metrics_server, 1);

	*server = (struct metrics_server){ evhttp_new(base), *writer,
					   .rest = evtimer_new(base, start_snapshot, server) };
	evhttp_set_timeout(server->http, TIMEOUT_SECONDS);
	evhttp_set_max_headers_size(server->http, MAX_HEADERS);
	evhttp_set_max_body_size(server->http, 0);
	evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET);
	evhttp_set_cb(server->http, "/metrics", answer, server);
	evhttp_bind_listener(server->http, listener);
	return server;
}

struct metrics_server *metrics_serve(struct event_base *base, const struct endpoint *at,
				     void (*write)(GString *page, void *context), void *context,
				     GError **error)
{
	return server_new(base, at, &(struct forked_writer){ write, .context = context },
			  answer_at_once, error);
}

struct metrics_server *metrics_serve_forked(struct event_base *base, const struct endpoint *at,
					    const struct forked_writer *writer, GError **error)
{
	return server_new(base, at, writer, answer_later, error);
}

static void answer_health(struct evhttp_request *request, void *data)
{
	const struct metrics_server *server = data;
	const char *trouble = server->trouble(server->trouble_context);

	evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%s\n", trouble ?: "ok");
	evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", "text/plain");
	evhttp_send_reply(request, trouble ? HTTP_SERVUNAVAIL : HTTP_OK, nullptr, nullptr);
}

void metrics_serve_health(struct metrics_server *server, const char *(*trouble)(void *context),
			  void *context)
{
	server->trouble = trouble;
	server->trouble_context = context;
	evhttp_set_cb(server->http, "/healthz", answer_health, server);
}

void metrics_server_free(struct metrics_server *server)
{
	if (!server)
		return;
	if (server->child)
		forked_write_cancel(server->child);
	answer_waiting(nullptr, server);
	evhttp_free(server->http);
	event_free(server->rest);
	g_queue_clear(&server->readers);
	g_free(server);
}
