/* The controller's state, which its parts share. docs/architecture.md shows the way of a change. */
#pragma once

#include "compile/snapshot.h"
#include "dataplane/attach.h"
#include "dataplane/resizer.h"
#include "net/ports.h"

/* An interface that has, or is getting, our program. Its index here is its number in the root. */
struct attached_interface {
	int ifindex; /* 0: the slot is free */
	char name[IF_NAMESIZE];
	char listed_as[LINK_NAME_SIZE]; /* in `interfaces`; it outlasts a renaming of the link */
	struct attachment attachment;
	uint32_t outermost; /* the ID of the program or dispatcher, when it last had ours */
	bool adopted;	    /* it was forwarding before this controller started */
	bool current;	    /* it runs this binary's program */
	bool lost;	    /* somebody removed the program, and it is not back yet */
	bool restores;	    /* it has the tc program for NAT backends on this host */
};

struct metrics_port {
	struct endpoint at;
	struct metrics_server *server;
};

struct controller {
	char *state_dir;
	char *config_path;
	bool live; /* false in a command that only inspects what a controller left */
	int lock;
	struct event_base *base;

	struct intent *intent; /* its config is NULL until the first change is made */
	struct snapshot *snapshot;
	struct snapshot *retired; /* the one before, until follow_up() */
	struct backends backends;
	GHashTable *clusters;

	struct dataplane *dataplane;
	struct store *store;
	struct resizer *resizer;
	struct flow_table tables[TABLE_KINDS];
	uint64_t entries[TABLE_KINDS]; /* that the last gc found live */
	struct attached_interface ports[INTERFACE_SLOTS];

	struct network *network;
	struct host_ports *host_ports;
	struct prober *prober;
	struct probes *probes;
	struct flow_gc *flow_gc;
	struct changes *changes;
	struct migration_timer *migration_timer;
	struct sender *sender;
	struct fragmenter *fragmenter;
	struct control *control;
	struct metrics_port metrics[2]; /* two while the address changes */

	struct event *refresh; /* see controller_refresh_soon() */
	int64_t refresh_cost;  /* in microseconds */
	char *refresh_error;
	bool warming;
	bool untidy; /* a swap has left things to free */
	uint64_t swaps;
	uint64_t announced; /* a hash of what the routing table was last given */
	uint32_t announced_table;
	bool detached;
	GError *fatal; /* why it could not start */
};

/* Loads the saved state, and adopts what is forwarding. Without that, a live controller makes new
 * maps. */
struct controller *controller_new(const char *state_dir, bool live, GError **error);
void controller_free(struct controller *controller);
typedef struct controller Controller;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Controller, controller_free)

/* Something that the root depends on has changed. Bursts make one swap. */
void controller_refresh_soon(struct controller *controller);
/* Health, a next hop or a cluster has changed, which a waiting change wants to know too. */
void controller_notice(struct controller *controller);

/* A set of struct backend_state. */
GHashTable *drained_backends(const struct controller *controller);

/* The tick of the last packet that could not be remembered. */
static inline uint32_t quiet_since(const struct controller *controller)
{
	return __atomic_load_n(&controller->dataplane->shared->last_untracked, __ATOMIC_SEQ_CST);
}
