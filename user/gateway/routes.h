/* A worker's own copy of the slot table. MOVED corrects it ahead of the next topology. */
#pragma once

#include "gateway/resp.h"
#include "redis/topology.h"

enum { NO_NODE = NO_OWNER, NO_SLOT = UINT16_MAX };

enum { MAX_READERS = 15 };

/* What a node's INFO says, under --read-from. See replicas.h. */
struct replication {
	int64_t answered_at;
	uint64_t history,
		offset; /* the start of its replication ID, and its place in that stream */
	bool is_primary, linked, migrating;

	/* Of a replica. */
	bool readable;
	uint16_t primary; /* where that was last found */

	/* Of a primary: its readable replicas, and the offset that they must have reached. */
	uint16_t reader_count, readers[MAX_READERS];
	uint64_t required, required_next;
	int64_t required_at;
};

/* A node keeps its number for as long as its address is in the cluster. */
struct node_state {
	struct redis_node known;
	bool member;
	bool hung; /* it was silent for --timeout, so only probes go to it until it answers */
	uint32_t private_upstreams;
	int64_t heard_at, quick_probe_at, grace_until; /* see upstream_pool.c */
	int64_t down_since, suspect_until;	       /* 0 once it answers */
	uint32_t first_group, last_group;	       /* scratch for splitting; 0 between uses */
	struct replication replication;
};

struct routes {
	uint64_t version; /* goes up whenever a slot changes hands */
	struct node_state *nodes;
	uint16_t *primaries; /* in the order of their first slots, which a failover keeps */
	uint32_t node_count, primary_count;
	uint16_t channel_node; /* see routes_channel_node() */
	uint16_t owners[SLOT_COUNT];
	uint16_t importers[SLOT_COUNT]; /* for an ASK that names no host; see struct topology */
};

void routes_adopt(struct routes *routes, const struct topology *topology);
void routes_clear(struct routes *routes);
void routes_move(struct routes *routes, uint16_t slot, uint16_t node);

/* The member that a redirect from `sender` calls HOST:PORT, or NO_NODE. */
uint16_t routes_find(const struct routes *routes, struct text name, uint16_t sender);

/* It failed lately, so requests that any node could serve avoid it. */
bool node_is_suspect(const struct node_state *node, int64_t now);
/* The first primary other than `except` that is not suspect, or failing that any other. */
uint16_t routes_pick(const struct routes *routes, uint16_t except, int64_t now);
/* Where plain channels are subscribed and published. PUBLISH reaches every node, but counts only
 * its own node's subscribers, so this stays the same through a failover. */
uint16_t routes_channel_node(const struct routes *routes, int64_t now);
