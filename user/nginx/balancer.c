/* A request holds no version of the ring. Each try searches the newest, so a long download keeps no
 * old ring in memory, and a retry avoids a backend that has just been taken out.
 */
#include "nginx/balancer.h"

enum {
	SILENCE_MS = 10000,    /* nginx's default fail_timeout */
	UNREACHABLE_MS = 1000, /* a connection that fails more slowly was not just refused */
};

struct ring_request {
	struct ring_upstream *upstream;
	ngx_http_request_t *r;
	ngx_str_t file; /* empty if the variables named none */
	ngx_str_t key;
	long random_key;
	ngx_array_t *tried; /* of peers' IDs, once one has failed */
	bool needs_new_connection;
	/* Of the try under way: */
	struct peer_state *peer;
	struct load_hold ring_load, peer_load;
};

/* What a search asks of a backend. If none will do, the next search asks less. */
enum peer_demand { WITHIN_BOUND, ANSWERING, UNTRIED };

struct peer_search {
	struct ring_request *request;
	uint64_t ring_id;
	uint64_t number;
	enum peer_demand demand;
	double allowance; /* the ring's requests in flight, times the bound */
};

static bool is_silent(const struct peer_state *peer)
{
	return peer->silent_until && (ngx_msec_int_t)(peer->silent_until - ngx_current_msec) > 0;
}

/* Consistent hashing with bounded loads (Mirrokni, Thorup and Zadimoghaddam): a backend holds at
 * most its share of the allowance, rounded up. */
static bool hold_within_bound(struct peer_search *search, uint64_t id, double share)
{
	struct ring_request *request = search->request;
	struct load_table *loads = request->upstream->loads;
	double limit = search->allowance * share;
	bool enforced = search->demand == WITHIN_BOUND;

	id ^= search->ring_id;
	if (enforced && loads_count(loads, id) >= limit)
		return false;
	request->peer_load = loads_hold(loads, id);
	/* Another worker may have taken the last place meanwhile. */
	if (enforced && loads_count(loads, id) >= limit + 1) {
		loads_release(loads, &request->peer_load);
		return false;
	}
	return true;
}

static bool accept_backend(const struct ringlb_backend *backend, void *user)
{
	struct peer_search *search = user;
	struct ring_upstream *upstream = search->request->upstream;
	uint64_t id = peer_id(backend);
	const struct peer_state *peer = peers_find(&upstream->peers, id);

	if (peer && peer->tried_in == search->number)
		return false;
	if (peer && search->demand != UNTRIED && is_silent(peer))
		return false;
	return !upstream->loads || hold_within_bound(search, id, backend->share);
}

static void mark_tried(const struct ring_request *request, uint64_t search_number)
{
	const uint64_t *ids = request->tried->elts;

	for (size_t i = 0; i < request->tried->nelts; i++) {
		struct peer_state *peer = peers_find(&request->upstream->peers, ids[i]);

		if (peer)
			peer->tried_in = search_number;
	}
}

static const struct ringlb_backend *choose_backend(struct ring_request *request,
						   const struct live_ring *live)
{
	static uint64_t searches;
	struct ring_upstream *upstream = request->upstream;
	struct peer_search search = { request, live->id, ++searches };
	const struct ringlb_backend *backend = nullptr;

	if (request->tried)
		mark_tried(request, search.number);
	if (upstream->loads) {
		request->ring_load = loads_hold(upstream->loads, live->id);
		search.allowance = upstream->bound * loads_count(upstream->loads, live->id);
	}
	for (int demand = WITHIN_BOUND; !backend && demand <= UNTRIED; demand++) {
		search.demand = demand;
		backend = ringlb_find(live->ring, request->key.data, request->key.len,
				      accept_backend, &search);
	}
	return backend;
}

static void release_loads(struct ring_request *request)
{
	loads_release(request->upstream->loads, &request->peer_load);
	loads_release(request->upstream->loads, &request->ring_load);
}

/* The access log reads the name, by when the peer may have been forgotten. */
static ngx_str_t *copy_name(const struct peer_state *peer, ngx_pool_t *pool)
{
	ngx_str_t *name = ngx_palloc(pool, sizeof(*name) + peer->name_length);

	if (name) {
		*name = (ngx_str_t){ peer->name_length, (u_char *)(name + 1) };
		ngx_memcpy(name->data, peer->name, name->len);
	}
	return name;
}

static ngx_int_t get_peer(ngx_peer_connection_t *pc, void *data)
{
	struct ring_request *request = data;
	ngx_http_upstream_t *u = request->r->upstream;
	const struct live_ring *live =
		request->file.len ? rings_get(request->file, pc->log) : nullptr;
	const struct ringlb_backend *backend = live ? choose_backend(request, live) : nullptr;
	struct peer_state *peer =
		backend ? peers_use(&request->upstream->peers, backend, pc->log) : nullptr;

	pc->cached = false;
	pc->connection = nullptr;
	pc->name = peer ? copy_name(peer, request->r->pool) : nullptr;
	if (!pc->name) {
		release_loads(request);
		pc->name = &u->upstream->host;
		return backend ? NGX_ERROR : NGX_BUSY;
	}
	pc->sockaddr = &peer->sockaddr.sockaddr;
	pc->socklen = peer->sockaddr_size;
	request->peer = peer;
	peer->requests++;
	/* Only this request finds out whether a silent backend is back. */
	if (peer->silent_until)
		peer->silent_until = ngx_current_msec + SILENCE_MS;
	return !request->needs_new_connection && keepalive_take(peer, u) ? NGX_DONE : NGX_OK;
}

/* Whether the failure made the request wait. A quick one costs little, so it is not remembered, and
 * a cache that restarts gets its keys back at once. */
static bool failed_slowly(const ngx_http_upstream_t *u)
{
	const ngx_connection_t *c = u->peer.connection;

	return c && (c->read->timedout || c->write->timedout ||
		     (!u->request_sent && ngx_current_msec - u->start_time >= UNREACHABLE_MS));
}

static bool remember_tried(struct ring_request *request, uint64_t id)
{
	if (!request->tried)
		request->tried = ngx_array_create(request->r->pool, 4, sizeof(id));
	uint64_t *place = request->tried ? ngx_array_push(request->tried) : nullptr;

	if (place)
		*place = id;
	return place;
}

static void free_peer(ngx_peer_connection_t *pc, void *data, ngx_uint_t state)
{
	struct ring_request *request = data;
	ngx_http_upstream_t *u = request->r->upstream;
	struct peer_state *peer = request->peer;
	bool failed = state & NGX_PEER_FAILED, silent = failed && failed_slowly(u);

	if (!peer)
		return;
	request->peer = nullptr;
	peer->requests--;
	release_loads(request);
	if (silent) {
		peer->silent_until = ngx_current_msec + SILENCE_MS;
		ngx_log_error(NGX_LOG_WARN, pc->log, 0, "upstream server temporarily disabled");
	} else if (failed || u->state->bytes_received) {
		peer->silent_until = 0;
	}
	if (!failed)
		keepalive_keep(peer, u, &request->upstream->keepalive);
	if (pc->tries)
		pc->tries--;
	/* The backend may have closed an idle connection just as it was reused. nginx gives that
	 * try back, and the key's owner gets it. */
	request->needs_new_connection =
		failed && pc->cached && !silent && !u->state->bytes_received;
	if (state && !request->needs_new_connection && !remember_tried(request, peer->id))
		pc->tries = 0;
}

static ngx_int_t set_session(ngx_peer_connection_t *pc, void *data)
{
	const struct ring_request *request = data;

	return ngx_ssl_set_session(pc->connection, request->peer->session);
}

static void save_session(ngx_peer_connection_t *pc, void *data)
{
	struct peer_state *peer = ((struct ring_request *)data)->peer;
	ngx_ssl_session_t *session = peer ? ngx_ssl_get_session(pc->connection) : nullptr;

	if (!session)
		return;
	if (peer->session)
		ngx_ssl_free_session(peer->session);
	peer->session = session;
}

/* Leaves *live nullptr if the request has no ring. */
static ngx_int_t read_variables(struct ring_request *request, const struct live_ring **live)
{
	ngx_http_request_t *r = request->r;

	if (ngx_http_complex_value(r, &request->upstream->key, &request->key) != NGX_OK)
		return NGX_ERROR;
	ngx_int_t outcome = ring_path_expand(r, &request->upstream->path, &request->file);

	*live = outcome == NGX_OK ? rings_get(request->file, r->connection->log) : nullptr;
	if (!*live)
		request->file.len = 0;
	return outcome == NGX_ERROR ? NGX_ERROR : NGX_OK;
}

ngx_int_t balancer_start(ngx_http_request_t *r, struct ring_upstream *upstream)
{
	struct ring_request *request = ngx_palloc(r->pool, sizeof(*request));
	ngx_peer_connection_t *pc = &r->upstream->peer;
	const struct live_ring *live;

	if (!request)
		return NGX_ERROR;
	*request = (struct ring_request){ upstream, r };
	if (read_variables(request, &live) != NGX_OK)
		return NGX_ERROR;
	/* Like nginx's `hash`, spread requests that have no key over all the backends. */
	if (!request->key.len) {
		request->random_key = ngx_random();
		request->key = (ngx_str_t){ sizeof(long), (u_char *)&request->random_key };
	}
	pc->data = request;
	pc->get = get_peer;
	pc->free = free_peer;
	pc->set_session = set_session;
	pc->save_session = save_session;
	pc->tries = live ? live->owners : 0;
	return NGX_OK;
}

ngx_int_t balancer_previous(ngx_http_request_t *r, struct ring_upstream *upstream,
			    ngx_str_t *address)
{
	struct ring_request request = { upstream, r };
	const struct ringlb_backend *backend = nullptr;
	const struct live_ring *live;

	*address = (ngx_str_t)ngx_string("");
	if (read_variables(&request, &live) != NGX_OK)
		return NGX_ERROR;
	if (live && request.key.len)
		backend = ringlb_previous(live->ring, request.key.data, request.key.len);
	if (!backend)
		return NGX_OK;
	const struct peer_state *peer = peers_use(&upstream->peers, backend, r->connection->log);
	const ngx_str_t *name = peer ? copy_name(peer, r->pool) : nullptr;

	if (!name)
		return NGX_ERROR;
	if (!is_silent(peer))
		*address = *name;
	return NGX_OK;
}
