/* Follows the Redis Clusters of `redis_cluster` pools. */
#pragma once

#include "controller/controller.h"
#include "redis/follower.h"

/* Pools with the same seeds and credentials share one. */
struct cluster {
	struct controller *controller;
	uint64_t key;
	uint64_t version; /* changes with its topology */
	struct follower *follower;
	uint64_t logged_layout; /* a hash */
	bool logged_lost;
};

/* Names the pool's cluster, also in the state folder. */
uint64_t cluster_key(const struct pool *pool);

GHashTable *clusters_new(void);
/* Starts following those of the config's pools. */
bool clusters_follow(struct controller *controller, const struct config *config, GError **error);
/* Stops following all others. */
void clusters_prune(struct controller *controller, const struct config *config);
/* NULL if the pool is not followed. */
const struct cluster *clusters_find(const struct controller *controller, const struct pool *pool);
struct topology *cluster_topology(const struct cluster *cluster);

/* Logs each cluster that has stopped answering, or answers again. */
void clusters_watch(struct controller *controller);
/* Tells each node's backend whether its cluster takes it for failed. */
void clusters_judge(struct controller *controller, const struct config *config);
/* Adds a line to `problems` for each node without an address, and for each setting that a `steer:
 * node` service's nodes lack. */
void clusters_advise(const struct controller *controller, const struct config *config,
		     GPtrArray *problems);
