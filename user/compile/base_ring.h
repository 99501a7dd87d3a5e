/* A base ring is the ring that a config gives a service, before health, drains and migration. It is
 * placed once, and shared for as long as any config has it. */
#pragma once

#include "compile/backend_list.h"
#include "config/members.h"
#include "redis/topology.h"

/* The layout of a pool's Redis Cluster. */
struct known_topology {
	struct topology *topology; /* nullptr until a node has answered */
	uint64_t version;	   /* changes with it */
};

/* All that decides a base ring. */
struct base_ring_spec {
	struct pool *pool;
	char **require;
	enum ring_layout layout;
	int family; /* of the backends that it may have, or AF_UNSPEC */
	struct known_topology cluster;
};

struct base_ring {
	uint64_t key;
	struct pool *pool;
	enum ring_layout layout;
	bool fixed; /* the cluster decides who owns a slot, whatever we think of their health */
	bool has_limits; /* a backend has `max_connections` */
	uint32_t count;
	uint32_t *ids;		  /* of its backends */
	struct members *members;  /* nullptr for a cluster */
	struct ring *ring;	  /* owners are indexes into `ids`, and `count` is nobody */
	struct ring *backup_ring; /* likewise; nullptr if it has no backups */
	uint64_t fingerprint;	  /* 0 until lineup_fingerprint() */
};

struct base_ring_spec base_ring_spec_of(const struct config *config, const struct service *service,
					const struct address *vip);
uint64_t base_ring_key(const struct base_ring_spec *spec);
struct base_ring *base_ring_new(struct numbering *numbering, const struct base_ring_spec *spec,
				GError **error);
struct base_ring *base_ring_ref(struct base_ring *base_ring);
void base_ring_unref(struct base_ring *base_ring);

/* The same ring, with backends' numbers for owners. */
struct ring *base_ring_numbered(const struct base_ring *base_ring, GError **error);
/* As `ring stats` gives it; 0 for a cluster. */
uint64_t base_ring_fingerprint(struct base_ring *base_ring);

/* The service of an earlier config whose traffic this one has, if it can move over gradually. */
const struct service *service_before(const struct config *earlier, const struct config *config,
				     const struct service *service);
/* Whether the two services of the two configs have different rings. */
bool rings_differ(const struct config *earlier, const struct service *before,
		  const struct config *config, const struct service *service);
