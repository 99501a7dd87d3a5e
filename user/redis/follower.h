/* Follows a Redis Cluster from a libevent loop. It needs CLUSTER NODES and CLUSTER SLOTS. */
#pragma once

#include <event2/event.h>

#include "redis/credentials.h"
#include "redis/topology.h"

struct follower;

struct follower_options {
	char **seeds; /* HOST:PORT, ended by nullptr */
	struct credentials credentials;
	struct topology
		*saved; /* or nullptr: the table until the cluster answers, and more seeds */
	/* Called from the loop, only when the topology differs from the last (or the saved) one.
	 * Take a reference to keep it. The callback may free the follower. */
	void (*changed)(struct topology *topology, void *context);
	void *context;
};

/* Copies the options, but borrows what credentials_open() made. Fails only on a malformed seed or
 * an unusable password file. The file is read again for each new connection, so a changed password
 * needs no restart. */
struct follower *follower_new(struct event_base *base, const struct follower_options *options,
			      GError **error);
void follower_free(struct follower *follower);

/* Whether nodes that send clients to their cluster-announce-hostname are dialled there. They are,
 * unless the caller knows that the name leads elsewhere. */
void follower_use_hostnames(struct follower *follower, bool use);

/* The last one known, even while the cluster is unreachable. nullptr before the first. */
struct topology *follower_topology(const struct follower *follower);
/* Why no node answers, with the fix; nullptr while one does, or none has been tried. */
const char *follower_error(const struct follower *follower);
/* Whether that error is one that waiting will not mend, such as a wrong password. */
bool follower_refused(const struct follower *follower);
/* Asks the cluster now. It is cheap to call often. */
void follower_poke(struct follower *follower);

/* Blocks, for a few seconds at most, until every node has been asked once. */
struct topology *topology_fetch(char **seeds, const struct credentials *credentials,
				GError **error);
