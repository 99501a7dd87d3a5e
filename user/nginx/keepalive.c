#include "nginx/keepalive.h"

enum { SWEEP_MS = 1000 };

struct idle_connection {
	ngx_queue_t of_peer;
	ngx_queue_t of_worker;
	struct peer_state *peer;
	ngx_connection_t *connection;
	/* Locations may differ in TLS and in source address, so they share no connections. */
	const ngx_http_upstream_conf_t *location;
	ngx_msec_t deadline;
};

static ngx_queue_t all_idle = { &all_idle, &all_idle }; /* the newest first */
static ngx_uint_t idle_count, most_idle;
static ngx_event_t sweep_timer;

static ngx_connection_t *unlist(struct idle_connection *idle)
{
	ngx_connection_t *c = idle->connection;

	ngx_queue_remove(&idle->of_peer);
	ngx_queue_remove(&idle->of_worker);
	idle->peer->idle_count--;
	idle_count--;
	ngx_free(idle);
	return c;
}

static void close_connection(ngx_connection_t *c)
{
	if (c->ssl) {
		c->ssl->no_wait_shutdown = true;
		c->ssl->no_send_shutdown = true;
		if (ngx_ssl_shutdown(c) == NGX_AGAIN) {
			c->ssl->handler = close_connection;
			return;
		}
	}
	ngx_destroy_pool(c->pool);
	ngx_close_connection(c);
}

static void close_idle(struct idle_connection *idle)
{
	close_connection(unlist(idle));
}

/* Idle connections must not crowd out clients, so they leave a quarter of the worker's free. */
static void make_room(void)
{
	while (idle_count && (idle_count > most_idle ||
			      ngx_cycle->free_connection_n < ngx_cycle->connection_n / 4))
		close_idle(ngx_queue_data(ngx_queue_last(&all_idle), struct idle_connection,
					  of_worker));
}

static bool has_expired(const struct idle_connection *idle)
{
	return (ngx_msec_int_t)(ngx_current_msec - idle->deadline) >= 0;
}

static void sweep(ngx_event_t *timer)
{
	EACH_QUEUED(link, &all_idle) {
		auto idle = ngx_queue_data(link, struct idle_connection, of_worker);

		if (has_expired(idle))
			close_idle(idle);
	}
	make_room();
	if (idle_count)
		ngx_add_timer(timer, SWEEP_MS);
}

void keepalive_start_worker(ngx_cycle_t *cycle)
{
	struct rlimit files = { RLIM_INFINITY };

	getrlimit(RLIMIT_NOFILE, &files);
	most_idle = ngx_min(cycle->connection_n, files.rlim_cur) / 2;
	sweep_timer = (ngx_event_t){ .handler = sweep, .log = cycle->log, .cancelable = true };
}

/* An idle backend has nothing to say, so data ends the connection as its close does. nginx also
 * calls this, with `close` set, when the worker shuts down. */
static void on_idle_read(ngx_event_t *event)
{
	ngx_connection_t *c = event->data;
	char byte;

	if (!c->close && recv(c->fd, &byte, 1, MSG_PEEK) < 0 && ngx_socket_errno == NGX_EAGAIN) {
		event->ready = false;
		if (ngx_handle_read_event(event, 0) == NGX_OK)
			return;
	}
	close_idle(c->data);
}

static void on_idle_write(ngx_event_t *event)
{
}

static void set_log(ngx_connection_t *c, ngx_log_t *log)
{
	c->log = c->read->log = c->write->log = c->pool->log = log;
}

bool keepalive_take(struct peer_state *peer, ngx_http_upstream_t *u)
{
	make_room();
	EACH_QUEUED(link, &peer->idle) {
		auto idle = ngx_queue_data(link, struct idle_connection, of_peer);

		if (idle->location != u->conf || has_expired(idle))
			continue;
		ngx_connection_t *c = unlist(idle);

		c->idle = false;
		c->sent = 0;
		c->data = nullptr;
		set_log(c, u->peer.log);
		u->peer.connection = c;
		u->peer.cached = true;
		return true;
	}
	return false;
}

static bool is_reusable(const ngx_http_upstream_t *u, const struct keepalive_limits *limits)
{
	const ngx_connection_t *c = u->peer.connection;

	if (!c || c->read->eof || c->read->error || c->read->timedout || c->write->error ||
	    c->write->timedout)
		return false;
	return u->keepalive && u->request_body_sent && c->requests < limits->requests &&
	       ngx_current_msec - c->start_time <= limits->lifetime;
}

static void park(ngx_connection_t *c, struct idle_connection *idle)
{
	if (c->read->timer_set)
		ngx_del_timer(c->read);
	if (c->write->timer_set)
		ngx_del_timer(c->write);
	c->read->delayed = false;
	c->read->handler = on_idle_read;
	c->write->handler = on_idle_write;
	c->data = idle;
	c->idle = true;
	set_log(c, ngx_cycle->log);
}

void keepalive_keep(struct peer_state *peer, ngx_http_upstream_t *u,
		    const struct keepalive_limits *limits)
{
	ngx_connection_t *c = u->peer.connection;

	if (!limits->idle || ngx_terminate || ngx_exiting || !is_reusable(u, limits) ||
	    ngx_handle_read_event(c->read, 0) != NGX_OK)
		return;
	struct idle_connection *idle = ngx_alloc(sizeof(*idle), c->log);

	if (!idle)
		return;
	if (peer->idle_count >= limits->idle)
		close_idle(ngx_queue_data(ngx_queue_last(&peer->idle), struct idle_connection,
					  of_peer));
	*idle = (struct idle_connection){ .peer = peer,
					  .connection = c,
					  .location = u->conf,
					  .deadline = ngx_current_msec + limits->timeout };
	ngx_queue_insert_head(&peer->idle, &idle->of_peer);
	ngx_queue_insert_head(&all_idle, &idle->of_worker);
	peer->idle_count++;
	idle_count++;
	u->peer.connection = nullptr;
	park(c, idle);
	if (c->read->ready)
		on_idle_read(c->read);
	make_room();
	if (!sweep_timer.timer_set)
		ngx_add_timer(&sweep_timer, SWEEP_MS);
}
