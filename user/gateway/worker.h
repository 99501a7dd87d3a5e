/* A thread with its own clients and its own connections to the nodes. Each turn of its loop reads
 * what has come, lets clients advance, and only then writes to the nodes, so that one write carries
 * every client's commands. */
#pragma once

#include <sys/queue.h>

#include "gateway/gateway.h"
#include "gateway/io/loop.h"
#include "gateway/resp.h"
#include "gateway/routes.h"
#include "gateway/stats.h"

/* All that threads share. */
struct hub {
	const struct gateway_options *options;
	GPtrArray *workers;
	GMutex lock; /* for the next two */
	struct topology *topology;
	struct catalog *catalog;
	atomic_uint edition; /* goes up when either changes */
	atomic_bool topology_doubted, catalog_doubted, draining;
	int doorbell; /* an eventfd that wakes the main thread */
	atomic_uint clients, running;
	_Atomic uint64_t last_client_id;
	char id[NODE_ID_SIZE]; /* under which cluster clients see the gateway */
};

enum { GATHER_SIZE = 64 << 10 };

struct worker {
	struct hub *hub;
	const struct gateway_options *options;
	GThread *thread;
	struct loop loop;
	struct stream inbox; /* a pipe of accepted sockets */
	int inbox_writer;
	atomic_uint client_count;
	atomic_size_t largest_client; /* in bytes, while memory is short */

	int64_t ticked_at, trimmed_at, weighed_at, drain_until; /* milliseconds */
	bool short_of_memory;
	unsigned edition;
	struct catalog *catalog;
	struct request_reader reader;
	GHashTable *logins;
	LIST_HEAD(, client) clients, napping;
	TAILQ_HEAD(, client) ready;
	LIST_HEAD(, link) links, closed_links;
	struct link *links_to_flush;

	struct routes routes;
	struct stats stats;
	uint32_t group_of_slot[SLOT_COUNT]; /* scratch for splitting */
	char gathered[GATHER_SIZE];	    /* scratch for writing */
};

struct worker *worker_new(struct hub *hub, GError **error);
void worker_start(struct worker *worker);
/* Waits for the thread, if it was started, to drain. */
void worker_free(void *worker);

/* These two are for the main thread. The first fails if the worker is too far behind. */
bool worker_give_client(struct worker *worker, int fd);
void worker_wake(struct worker *worker);

/* Raises one of the hub's doubts, so that the main thread asks the cluster again. */
void hub_doubt(struct hub *hub, atomic_bool *doubt);
