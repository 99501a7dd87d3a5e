/* The options by which `redis keys` and `redis tags` learn the cluster's primaries. */
#pragma once

#include "keytool/layout.h"
#include "redis/credentials.h"

extern struct shard_options {
	char **cluster;
	char *nodes;
	struct credentials credentials;
} shard_options;

/* Rows for a GOptionEntry table. */
/* clang-format off */
#define SHARD_OPTIONS                                                                              \
	{ "cluster", 0, 0, G_OPTION_ARG_STRING_ARRAY, &shard_options.cluster,                      \
	  "Ask this node of a running cluster for its slots", "HOST:PORT" },                       \
	{ "nodes", 0, 0, G_OPTION_ARG_STRING, &shard_options.nodes,                                \
	  "Assume a new cluster of this many primaries (default: 3)", "N" },                       \
	CREDENTIAL_OPTIONS(shard_options.credentials)
/* clang-format on */

/* Free the result with g_free(). */
struct shards *shards_from_options(GError **error);
