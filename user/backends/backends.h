/* A backend is a backend at run time: its number in the kernel, its next hop and its health. It
 * lasts while a ring or a flow names it, which can be long after it has left the config. */
#pragma once

#include "dataplane/maps.h"
#include "health/prober.h"
#include "net/network.h"

struct backend_state {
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

	uint32_t named_in;	       /* the last gc during which something named it */
	uint32_t flows, flows_counted; /* open ones, as of the last gc and so far in this one */
};

struct backends {
	struct controller *controller;
	GHashTable *by_address;
	struct backend_state **by_id;
	uint32_t limit; /* one more than the highest number in use */
	uint32_t lowest_free;
	uint32_t gc_pass; /* the number of the gc under way */
};

#define EACH_BACKEND(backend, backends)                                                            \
	for (struct backend_state *backend = backends_next(backends, NO_BACKEND); backend;         \
	     backend = backends_next(backends, backend->id))

void backends_init(struct backends *backends, struct controller *controller);
void backends_clear(struct backends *backends);
struct backend_state *backends_next(const struct backends *backends, uint32_t after);

static inline uint32_t pool_key(const char *name)
{
	return name_hash(name) >> 32;
}

struct backend_state *backends_find(const struct backends *backends, uint32_t pool,
				    const struct endpoint *at);
/* Finds or makes it. That touches neither the network nor the backend. */
struct backend_state *backends_obtain(struct backends *backends, const char *pool,
				      const struct endpoint *at, GError **error);
/* With the numbers and the health that a root has. */
void backends_adopt(struct backends *backends, const struct root *root);
/* Brings `down` and the slow starts up to date, and logs each change. Returns whether a slow start
 * is under way. */
bool backends_judge(struct backends *backends);
/* Frees those that nothing has named since the gc began. Returns how many. */
uint32_t backends_reap(struct backends *backends);

/* Takes a reference to the plan, which may be NULL. Probing starts once the next hop is known. */
void backend_set_plan(struct backend_state *backend, const struct probe_plan *plan);
void backend_start_check(struct backend_state *backend);
/* Forgets its verdict, and probes it as a newcomer. */
void backend_check_afresh(struct backend_state *backend);

enum verdict backend_verdict(const struct backend_state *backend);
/* Its first probe, or its next hop, is still out. */
bool backend_is_pending(const struct backend_state *backend);
bool backend_is_down(const struct backend_state *backend);
/* Down, and nothing at all answers at its address. */
bool backend_is_dead(const struct backend_state *backend);
/* Why it is down, or else its last probe error, or NULL. */
char *backend_trouble(const struct backend_state *backend);
/* How much of its share its health lets it take, from 0 to WEIGHT_FULL. */
uint8_t backend_effective_weight(const struct backend_state *backend);
