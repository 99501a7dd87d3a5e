/* A server is a backend at run time: its number in the kernel, its next hop and its health. It
 * lasts while a ring or a flow names it, which can be long after it has left the config. */
#pragma once

#include "dataplane/maps.h"
#include "health/prober.h"
#include "net/network.h"

struct server {
	uint32_t pool; /* see pool_key() */
	struct endpoint at;
	uint32_t id;
	struct controller *controller;
	const char *pool_name; /* interned; NULL if it came from the kernel and no config has it */

	const struct hop *hop;	       /* NULL until routing_assign() */
	const struct hop *other_hop;   /* see routing_stage() */
	const struct probe_plan *plan; /* NULL if it is not checked */
	struct check *check;
	enum verdict verdict; /* while it has no check */
	bool down;	      /* as last judged; see servers_judge() */
	bool judged, adopted;
	bool failed;	 /* in the eyes of its Redis Cluster */
	bool configured; /* on a ring of the config in force, or of one that is being left */
	int64_t slow_start;
	uint8_t warming_step;  /* of its slow start, as last judged; 0 if it is warm */
	uint8_t first_step;    /* from which this controller took it on... */
	int64_t warming_since; /* ...and when, by g_get_monotonic_time() */

	uint32_t named_in;	       /* the last sweep during which something named it */
	uint32_t flows, flows_counted; /* open ones, as of the last sweep and so far in this one */
};

struct servers {
	struct controller *controller;
	GHashTable *by_address;
	struct server **by_id;
	uint32_t limit; /* one more than the highest number in use */
	uint32_t lowest_free;
	uint32_t sweep; /* the number of the sweep under way */
};

#define EACH_SERVER(server, servers)                                                               \
	for (struct server *server = servers_next(servers, NO_BACKEND); server;                    \
	     server = servers_next(servers, server->id))

void servers_init(struct servers *servers, struct controller *controller);
void servers_clear(struct servers *servers);
struct server *servers_next(const struct servers *servers, uint32_t after);

static inline uint32_t pool_key(const char *name)
{
	return name_hash(name) >> 32;
}

struct server *servers_find(const struct servers *servers, uint32_t pool,
			    const struct endpoint *at);
/* Finds or makes it. That touches neither the network nor the backend. */
struct server *servers_obtain(struct servers *servers, const char *pool, const struct endpoint *at,
			      GError **error);
/* With the numbers and the health that a root has. */
void servers_adopt(struct servers *servers, const struct root *root);
/* Brings `down` and the slow starts up to date, and logs each change. Returns whether a slow start
 * is under way. */
bool servers_judge(struct servers *servers);
/* Frees those that nothing has named since the sweep began. Returns how many. */
uint32_t servers_reap(struct servers *servers);

/* Takes a reference to the plan, which may be NULL. Probing starts once the next hop is known. */
void server_set_plan(struct server *server, const struct probe_plan *plan);
void server_start_check(struct server *server);
/* Forgets its verdict, and probes it as a newcomer. */
void server_check_afresh(struct server *server);

enum verdict server_verdict(const struct server *server);
/* Its first probe, or its next hop, is still out. */
bool server_is_pending(const struct server *server);
bool server_is_down(const struct server *server);
/* Down, and nothing at all answers at its address. */
bool server_is_dead(const struct server *server);
/* Why it is down, or else its last probe error, or NULL. */
char *server_trouble(const struct server *server);
/* How much of its share its health lets it take, from 0 to PRESENCE_FULL. */
uint8_t server_presence(const struct server *server);
