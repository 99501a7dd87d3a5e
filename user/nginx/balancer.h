/* Chooses a backend for each try of a request. */
#pragma once

#include "nginx/keepalive.h"
#include "nginx/loads.h"
#include "nginx/rings.h"

/* An `upstream` block that has a `ringlb` directive. */
struct ring_upstream {
	struct ring_path path;
	ngx_http_complex_value_t key;
	struct keepalive_limits keepalive;
	double bound;		  /* 0 if loads are not bounded */
	struct load_table *loads; /* only with a bound */
	struct peer_table peers;
};

/* Takes charge of r->upstream->peer. */
ngx_int_t balancer_start(ngx_http_request_t *r, struct ring_upstream *upstream);

/* The value of $ringlb_previous. */
ngx_int_t balancer_previous(ngx_http_request_t *r, struct ring_upstream *upstream,
			    ngx_str_t *address);
