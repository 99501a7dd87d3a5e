/* A snapshot is everything that decides where packets go, at one moment. It is compiled whole for
 * each change, shares what has not changed with the one before, and is then handed to a publisher.
 */
#pragma once

#include "compile/publication.h"
#include "compile/source_filter.h"
#include "compile/transition.h"

/* A frontend is a way into a ring. It is a listener, or a part of its ports if they have had
 * different rings; or else it is a published file. */
struct listener_state {
	struct listener at;
	enum forward forward;
	enum steer steer;
	struct ring_transition *transition;
	struct publication *publication; /* of a file, unless the snapshot is a draft */
	/* These are nullptr in a snapshot that was read from the kernel. */
	const struct service *service;
	struct base_ring *base_ring;
	struct base_ring *from;	      /* during a migration */
	struct source_filter *filter; /* of its sources, if it has `allow` or `deny` */
	uint16_t first_port; /* of the whole listener; under `steer: slot`, that of slot 0 */
	bool is_file;
	bool all_down;
	bool to_one_node; /* under `steer: node`, it is one node's own port */
};

struct snapshot {
	struct config *config;
	GArray *backends;				     /* see compile/backend_list.h */
	GArray *listeners;				     /* by address, protocol and port */
	GHashTable *base_rings, *packed_rings, *transitions; /* by key; these hold the references */
	GHashTable *filters;				     /* likewise */
	GPtrArray *base_ring_list, *publications;
	GPtrArray *problems; /* see base/problems.h */
};

#define EACH_FRONTEND(name, snapshot)                                                              \
	EACH_ELEMENT(struct listener_state, name, (snapshot)->listeners)
/* Only those that packets reach. */
#define EACH_LISTENER(name, snapshot) EACH_FRONTEND(name, snapshot) if (!name->is_file)
#define EACH_BASE_RING(name, snapshot)                                                             \
	EACH_POINTER(struct base_ring, name, (snapshot)->base_ring_list)

/* With a copy of that list, and no listeners. */
struct snapshot *snapshot_new(const GArray *backends);
void snapshot_free(struct snapshot *snapshot);
typedef struct snapshot Snapshot;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Snapshot, snapshot_free)

/* Gives each listener its filter, and makes only those that `previous` lacks. */
void snapshot_add_filters(struct snapshot *snapshot, const struct snapshot *previous);

/* The frontend of a service's `publish`. Its address is a hash of the path, so that it is found
 * again as a listener is. Backends without a port are probed on port 80, where nginx uses them. */
struct listener_state file_frontend(const struct service *service);
/* nullptr if the service publishes nothing, or the snapshot lacks its file. */
struct listener_state *snapshot_file_of(const struct snapshot *snapshot,
					const struct service *service);

void snapshot_sort(struct snapshot *snapshot);
/* The first that shares a port with the listener, and the next after it; nullptr when there is
 * none.
 */
struct listener_state *snapshot_overlap(const struct snapshot *snapshot, const struct listener *at,
					const struct listener_state *after);
struct listener_state *snapshot_find(const struct snapshot *snapshot, const struct address *address,
				     uint8_t protocol, uint16_t port);
/* Whether its ring leaves out backends whose UDP port is closed. In a range of ports, many are
 * rightly closed. */
bool listener_avoids_closed_ports(const struct listener_state *listener);
/* Whether its NAT flows are counted, for `steer: least` or `max_connections`. */
bool listener_goes_by_load(const struct listener_state *listener);
bool snapshot_has_vip(const struct snapshot *snapshot, const struct address *address);

bool snapshot_has_base_ring(const struct snapshot *snapshot, const struct base_ring *base_ring);
/* Each transition once. A draft has none. */
GPtrArray *snapshot_transitions(const struct snapshot *snapshot);
/* Whether any transition has something to settle or release. */
bool snapshot_is_due(const struct snapshot *snapshot, const struct conditions *conditions);
/* Calls back with the number of each backend that any of its rings names, at least once. */
void snapshot_each_named(const struct snapshot *snapshot, void (*visit)(uint32_t id, void *user),
			 void *user);

struct vip {
	struct address address;
	bool served;
};

/* An array of struct vip, by address. One is served if the balancer is `in_service`, and a service
 * on it has a healthy backend. */
GArray *snapshot_vips(const struct snapshot *snapshot, bool in_service);
