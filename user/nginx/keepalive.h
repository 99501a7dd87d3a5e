/* Idle connections to backends. nginx's own `keepalive` searches one list of them all, and gives
 * each a timer; here each backend has a list, and one timer serves the worker.
 */
#pragma once

#include "nginx/peers.h"

struct keepalive_limits {
	ngx_uint_t idle;     /* connections to one backend */
	ngx_uint_t requests; /* on one connection */
	ngx_msec_t lifetime;
	ngx_msec_t timeout;
};

void keepalive_start_worker(ngx_cycle_t *cycle);

/* Gives the request an idle connection to the peer, if there is one. */
bool keepalive_take(struct peer_state *peer, ngx_http_upstream_t *u);

/* Takes the request's connection from it, if that can serve another. */
void keepalive_keep(struct peer_state *peer, ngx_http_upstream_t *u,
		    const struct keepalive_limits *limits);
