/* Follows the Redis Clusters of `redis_cluster` pools. Pools with the same seeds and credentials
 * share one follower. */
#pragma once

#include "backends/backends.h"
#include "redis/follower.h"

struct clusters;

/* `changed` runs after any cluster's topology has. They are kept in `state_dir`, unless it is
 * nullptr.
 */
struct clusters *clusters_new(struct event_base *base, const char *state_dir,
			      void (*changed)(void *user), void *user);
void clusters_free(struct clusters *clusters);

/* Starts following those of the config's pools. */
bool clusters_follow(struct clusters *clusters, const struct config *config, GError **error);
/* Stops following all others. */
void clusters_prune(struct clusters *clusters, const struct config *config);
/* For the compiler: struct known_topology, by pool name. */
GHashTable *clusters_topologies(const struct clusters *clusters, const struct config *config);

/* These take nullptr for no clusters, and any pool. */
bool clusters_has(const struct clusters *clusters, const struct pool *pool);
/* nullptr until a node has answered. */
struct topology *clusters_topology(const struct clusters *clusters, const struct pool *pool);
/* Why it cannot be read just now, or nullptr. */
const char *clusters_error(const struct clusters *clusters, const struct pool *pool);
/* It has neither answered nor failed yet. */
bool clusters_is_pending(const struct clusters *clusters, const struct pool *pool);

/* Logs each cluster that has stopped answering, or answers again. */
void clusters_watch(struct clusters *clusters, const struct config *config);
/* Tells each node's backend whether its cluster takes it for failed. */
void clusters_judge(const struct clusters *clusters, const struct config *config,
		    struct backends *backends);
/* Adds a line to `problems` for each node without an address, and for each setting that a `steer:
 * node` service's nodes lack. */
void clusters_advise(const struct clusters *clusters, const struct config *config,
		     GPtrArray *problems);
