#include "nginx/peers.h"

enum { FORGET_AFTER_MS = 10 * 60 * 1000, HTTP_PORT = 80 };

uint64_t peer_id(const struct ringlb_backend *backend)
{
	return XXH3_64bits(backend->address, strlen(backend->address));
}

struct peer_state *peers_find(const struct peer_table *table, uint64_t id)
{
	struct peer_state *peer = table->buckets[id % PEER_BUCKETS];

	while (peer && peer->id != id)
		peer = peer->next;
	return peer;
}

static void forget_unused(struct peer_state **link)
{
	while (*link) {
		struct peer_state *peer = *link;

		if (peer->requests || peer->idle_count ||
		    ngx_current_msec - peer->used < FORGET_AFTER_MS) {
			link = &peer->next;
			continue;
		}
		*link = peer->next;
		if (peer->session)
			ngx_ssl_free_session(peer->session);
		ngx_free(peer);
	}
}

static struct peer_state *add_peer(struct peer_table *table, const struct ringlb_backend *backend,
				   uint64_t id, ngx_log_t *log)
{
	struct peer_state *peer = ngx_calloc(sizeof(*peer), log);

	if (!peer)
		return nullptr;
	if (ngx_current_msec - table->swept > FORGET_AFTER_MS) {
		table->swept = ngx_current_msec;
		for (size_t i = 0; i < PEER_BUCKETS; i++)
			forget_unused(&table->buckets[i]);
	}
	peer->id = id;
	ngx_queue_init(&peer->idle);
	peer->sockaddr_size = backend->sockaddr_size;
	ngx_memcpy(&peer->sockaddr, backend->sockaddr, backend->sockaddr_size);
	if (!ngx_inet_get_port(&peer->sockaddr.sockaddr))
		ngx_inet_set_port(&peer->sockaddr.sockaddr, HTTP_PORT);
	peer->name_length = ngx_sock_ntop(&peer->sockaddr.sockaddr, peer->sockaddr_size, peer->name,
					  sizeof(peer->name), true);
	peer->next = table->buckets[id % PEER_BUCKETS];
	table->buckets[id % PEER_BUCKETS] = peer;
	return peer;
}

struct peer_state *peers_use(struct peer_table *table, const struct ringlb_backend *backend,
			     ngx_log_t *log)
{
	uint64_t id = peer_id(backend);
	struct peer_state *peer = peers_find(table, id);

	if (!peer)
		peer = add_peer(table, backend, id, log);
	if (peer)
		peer->used = ngx_current_msec;
	return peer;
}
