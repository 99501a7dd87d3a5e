/* A Redis Cluster's nodes and who owns each slot. A topology never changes once made, and threads
 * share it by reference count. See follower.h for how to get one. */
#pragma once

#include "base/endpoint.h"
#include "base/json.h"
#include "slot.h"

enum { NODE_ID_SIZE = 41, HOSTNAME_SIZE = 257, NO_OWNER = UINT16_MAX };

/* A node's cluster-preferred-endpoint-type: what it tells clients to connect to. */
enum endpoint_type { ENDPOINT_NOT_ASKED, ENDPOINT_IP, ENDPOINT_HOSTNAME, ENDPOINT_UNKNOWN };

struct redis_node {
	char id[NODE_ID_SIZE];
	struct endpoint at; /* where to connect; zero, and the node failed, while that is unknown */
	char host[HOSTNAME_SIZE]; /* its IP as the cluster lists it; cluster-announce-ip may be a
				     name */
	uint16_t port;
	char hostname[HOSTNAME_SIZE]; /* cluster-announce-hostname, or "" */
	enum endpoint_type endpoint_type;
	bool primary;
	bool failed; /* the cluster agrees that it is down */
	uint64_t epoch;
	uint32_t slot_count;
};

struct topology {
	uint16_t owners[SLOT_COUNT]; /* indexes into nodes, or NO_OWNER */
	/* Likewise, where a slot is migrating to. It is known only if the owner is of the type
	 * ENDPOINT_UNKNOWN, whose ASK does not say. */
	uint16_t importers[SLOT_COUNT];
	uint32_t node_count;
	struct redis_node nodes[]; /* by address, then port */
};

static inline bool node_has_address(const struct redis_node *node)
{
	return node->at.port;
}

/* What its certificate may be for. */
#define NODE_NAMES(node) ((const char *const[]){ (node)->hostname, (node)->host, nullptr })

/* Its address and port, or its name while it has no address. */
struct shown show_node(const struct redis_node *node);

/* Zeroed nodes and no owners. Fill both, then call topology_count_slots(). */
struct topology *topology_new(uint32_t node_count);
void topology_count_slots(struct topology *topology);

struct topology *topology_ref(struct topology *topology);
void topology_unref(struct topology *topology);
typedef struct topology Topology;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Topology, topology_unref)

/* nullptr if the slot has no owner. */
const struct redis_node *topology_owner(const struct topology *topology, uint32_t slot);
/* Epochs are left out: they change without any effect on routing. */
bool topology_equal(const struct topology *a, const struct topology *b);

json_t *topology_to_json(const struct topology *topology);
struct topology *topology_from_json(json_t *json, GError **error);
