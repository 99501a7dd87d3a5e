/* What the command line asks of the gateway. */
#pragma once

#include "base/endpoint.h"
#include "redis/credentials.h"

enum { DEFAULT_MAX_CLIENTS = 50000 };

struct gateway_options {
	struct endpoint listen;
	struct endpoint metrics; /* port 0: off */
	char **seeds;
	struct credentials credentials;
	uint32_t threads;
	uint32_t max_clients; /* 0: the default, or as many as open files allow */
	int64_t timeout;      /* milliseconds */
	size_t client_memory, total_memory;
	bool io_uring; /* where the kernel allows it */
};
