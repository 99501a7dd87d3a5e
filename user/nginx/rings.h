/* The published rings that a worker has mapped, and the paths that may name them. */
#pragma once

#include "nginx/nginx.h"

#include "lib/ringlb.h"

/* The PATH of a `ringlb` directive. */
struct ring_path {
	ngx_http_complex_value_t value;
	size_t folder_length; /* of the text up to the last slash before any variable */
	size_t slashes;	      /* after that */
};

/* The newest version of a ring. It is valid until the next call of rings_get(). */
struct live_ring {
	struct ringlb *ring;
	size_t owners; /* backends that have a share */
	uint64_t id;   /* a hash of the path */
};

/* Logs why, if it returns false. */
bool ring_path_compile(ngx_conf_t *cf, ngx_str_t text, struct ring_path *path);

/* Fills in the variables. Returns NGX_DECLINED if they would lead out of the folder. */
ngx_int_t ring_path_expand(ngx_http_request_t *r, struct ring_path *path, ngx_str_t *file);

/* Returns nullptr, and logs why, if no version of the ring could be read yet. */
const struct live_ring *rings_get(ngx_str_t file, ngx_log_t *log);
