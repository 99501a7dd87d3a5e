/* The state of one thread that serves clients. It has its own clients, slot table and connections
 * to the nodes, so serving a request takes no lock. */
#pragma once

#include <sys/queue.h>

#include "gateway/io/loop.h"
#include "gateway/resp.h"
#include "gateway/routes.h"
#include "gateway/shared_state.h"
#include "gateway/stats.h"

enum { GATHER_SIZE = 64 << 10, FENCE_SECRET_SIZE = 20 };

struct worker {
	struct shared_state *shared;
	const struct gateway_options *options;
	GThread *thread;
	struct loop loop;
	struct stream inbox; /* a pipe of accepted sockets */
	int inbox_writer;
	atomic_uint client_count;
	atomic_size_t largest_client; /* in bytes, while memory is short */

	int64_t ticked_at, trimmed_at, memory_checked_at, drain_until; /* milliseconds */
	int64_t turn_began;					       /* microseconds */
	bool short_of_memory;
	unsigned generation;
	struct catalog *catalog;
	struct request_parser reader;
	GHashTable *logins;
	GHashTable *renamed; /* commands' usual names, by the names that rename-command gave */
	LIST_HEAD(, client) clients, delayed;
	TAILQ_HEAD(, client) ready;
	LIST_HEAD(, upstream) upstreams, closed_upstreams;
	struct upstream *upstreams_to_flush;
	const struct upstream_listener *listener;
	char fence_secret[FENCE_SECRET_SIZE];
	uint64_t fence_serial;

	uint32_t read_modes; /* that the options turn on: see read.h */
	uint64_t draws;	     /* the state of a random sequence */
	int64_t replicas_asked_at;

	/* See client_list.h. The first two change only under the shared lock. */
	char *client_list;
	uint64_t client_list_ticket;
	int64_t client_list_at;

	struct routes routes;
	struct stats stats;
	uint32_t group_of_slot[SLOT_COUNT]; /* scratch for splitting */
	char gathered[GATHER_SIZE];	    /* scratch for writing */
};
