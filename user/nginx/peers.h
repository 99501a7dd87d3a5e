/* What a worker remembers of each backend of an upstream. It is keyed by address, so it outlasts
 * changes of the ring.
 */
#pragma once

#include "nginx/nginx.h"

#include "lib/ringlb.h"

struct peer_state {
	uint64_t id;
	struct peer_state *next; /* in its bucket */
	ngx_queue_t idle;	 /* connections, the newest first */
	uint32_t idle_count;
	uint32_t requests;	 /* in flight from this worker */
	ngx_msec_t used;	 /* when a request last chose it */
	ngx_msec_t silent_until; /* if not 0, it has timed out, and is passed over until then */
	uint64_t tried_in;	 /* the last search that must not choose it */
	ngx_ssl_session_t *session;
	socklen_t sockaddr_size;
	size_t name_length;
	ngx_sockaddr_t sockaddr;
	u_char name[NGX_SOCKADDR_STRLEN];
};

enum { PEER_BUCKETS = 4096 };

struct peer_table {
	struct peer_state *buckets[PEER_BUCKETS];
	ngx_msec_t swept;
};

uint64_t peer_id(const struct ringlb_backend *backend);
struct peer_state *peers_find(const struct peer_table *table, uint64_t id);

/* Finds or adds the backend, and may forget others that have long been unused. */
struct peer_state *peers_use(struct peer_table *table, const struct ringlb_backend *backend,
			     ngx_log_t *log);
