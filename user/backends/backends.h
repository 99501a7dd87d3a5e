/* Backends at run time: each one's number, next hop and health. A backend's state lasts while a
 * ring or a flow names it, which can be long after it has left the config. */
#pragma once

#include "compile/snapshot.h"
#include "dataplane/interfaces.h"
#include "health/prober.h"
#include "state/intent.h"

/* What a GC pass knows of a backend's count of connections; see connection_counts.h. */
struct recount {
	bool active;
	int64_t before, found;
	int64_t drift; /* that the last pass found, and did not correct */
	uint64_t opened;
};

struct backend_state {
	uint64_t pool; /* name_hash() of its pool's name */
	struct endpoint at;
	uint32_t id;
	struct backends *owner;
	const char
		*pool_name; /* interned; nullptr if it came from the kernel and no config has it */

	const struct hop *hop;	       /* nullptr until routing_assign() */
	const struct hop *other_hop;   /* see routing_stage() */
	const struct probe_plan *plan; /* nullptr if it is not checked */
	struct check *check;
	enum verdict verdict; /* while it has no check */
	bool down;	      /* as last judged; see backends_judge() */
	bool judged, adopted;
	bool from_file;	  /* see struct backend_entry */
	bool failed;	  /* in the eyes of its Redis Cluster */
	bool configured;  /* on a ring of the config in force, or of one that is being left */
	bool provisional; /* only a draft has named it so far */
	bool resets_when_down;
	uint32_t resets_in_pass; /* the first whole GC pass since it last went down */
	int64_t slow_start;
	uint8_t warming_step;  /* of its slow start, as last judged; 0 if it is warm */
	uint8_t first_step;    /* from which this controller took it on... */
	int64_t warming_since; /* ...and when, by g_get_monotonic_time() */

	/* See udp_watch.h. */
	struct check *udp_check;
	bool udp_closed; /* as last judged */
	uint16_t udp_refused_port;

	uint32_t named_in;	       /* the last GC pass during which something named it */
	uint32_t flows, flows_counted; /* open ones, as of the last pass and so far in this one */
	struct recount recount;

	/* See open_rates.h. */
	double open_rate;
	uint64_t opened;
	int64_t opened_at;
};

struct backends {
	struct network *network;
	const struct interfaces *interfaces;
	/* These two carry packets to backends. They are nullptr in a command that only looks. */
	struct prober *prober;
	struct sender *sender;
	/* The snapshot in force, and the draft of a change that waits for probes, or nullptr. */
	const struct snapshot *live, *staged;

	GHashTable *by_address;
	struct backend_state **by_id;
	uint32_t limit;	  /* one more than the highest number in use */
	uint32_t gc_pass; /* the number of the one under way */
	uint32_t rate_turn;

	/* A backend's health or next hop may have changed. */
	void (*changed)(void *user);
	void *user;
};

#define EACH_BACKEND(backend, backends)                                                            \
	for (struct backend_state *backend = backends_next(backends, NO_BACKEND); backend;         \
	     backend = backends_next(backends, backend->id))

/* The backends of one base ring. */
#define EACH_RING_BACKEND(backend, backends, base_ring)                                            \
	EACH_INDEX(struct backend_state, backend, (base_ring)->count,                              \
		   (backends)->by_id[(base_ring)->ids[backend##_index]])

/* Starts with the numbers and the health that the live root has, if there is one. */
void backends_init(struct backends *backends, const struct interfaces *interfaces,
		   const struct snapshot *live);
/* The last release's root has only the high half of each pool's hash. This adds the rest. */
void backends_complete_pools(struct backends *backends, const struct intent *saved);
void backends_clear(struct backends *backends);
struct backend_state *backends_next(const struct backends *backends, uint32_t after);
struct backend_state *backends_find(const struct backends *backends, const char *pool,
				    const struct endpoint *at);

/* The staged snapshot, or else the live one. */
static inline const struct snapshot *backends_newest(const struct backends *backends)
{
	return backends->staged ? backends->staged : backends->live;
}

/* Gives a state to each backend that a snapshot, just compiled, has numbered. That touches neither
 * the network nor the backend. */
void backends_admit(struct backends *backends, const struct snapshot *snapshot);
/* After a change has failed: forgets those that it would have added. */
void backends_discard_provisional(struct backends *backends);
/* Brings `down` and the slow starts up to date, and logs each change. Returns whether a slow start
 * is under way. */
bool backends_judge(struct backends *backends);
/* Their health as last judged, for the compiler. See compile/backend_list.h. */
GArray *backends_list(const struct backends *backends);
/* The set of those that the intent drains. */
GHashTable *backends_drained(const struct backends *backends, const struct intent *intent);

/* Spares the backends that the snapshot names, in the GC pass under way. */
void backends_keep(struct backends *backends, const struct snapshot *snapshot);
/* Frees those that nothing has named since the pass began. Returns how many. */
uint32_t backends_reap(struct backends *backends);

/* Takes a reference to the plan, which may be nullptr. Probing starts once the next hop is known.
 */
void backend_set_plan(struct backend_state *backend, const struct probe_plan *plan);
void backend_start_check(struct backend_state *backend);

enum verdict backend_verdict(const struct backend_state *backend);
/* Only published rings have had it, so XDP knows nothing of it. */
static inline bool backend_is_only_published(const struct backend_state *backend)
{
	return backend->hop ? backend->hop->state == HOP_UNNEEDED : backend->from_file;
}

/* Its first probe, or its next hop, is still out. */
bool backend_is_pending(const struct backend_state *backend);
/* Why it is down, or else its last probe error, or nullptr. */
char *backend_trouble(const struct backend_state *backend);
