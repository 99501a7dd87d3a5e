/* What the command line asks of the gateway. */
#pragma once

#include "base/endpoint.h"
#include "redis/credentials.h"

enum read_from { READ_FROM_PRIMARY, READ_FROM_REPLICA, READ_FROM_ANY };

static const char *const read_from_names[] = { "primary", "replica", "any" };

struct gateway_options {
	struct endpoint listen;	 /* port 0: only the Unix socket */
	struct tls_context *tls; /* for `listen`, or nullptr */
	const char *unix_socket; /* or nullptr */
	mode_t unix_socket_mode;
	struct endpoint metrics; /* port 0: off */
	char **seeds;
	struct credentials credentials;
	GArray *allowed;   /* of struct prefix: the clients that --allow names */
	bool cluster_mode; /* INFO and HELLO say that this is a cluster */
	bool split_transactions, miss_on_error;
	enum read_from read_from;
	int64_t miss_timeout; /* milliseconds */
	uint32_t threads;
	uint32_t max_clients; /* 0: the default, or as many as open files allow */
	int64_t timeout;      /* milliseconds */
	size_t client_memory, total_memory;
	bool io_uring; /* where the kernel allows it */
};

static inline const char *server_mode(const struct gateway_options *options)
{
	return options->cluster_mode ? "cluster" : "standalone";
}
