#include "cli/redis_shards.h"

#include <stdio.h>

#include "cli/command.h"
#include "redis/follower.h"

struct shard_options shard_options;

static struct shards *ask_cluster(GError **error)
{
	g_auto(Credentials) credentials = shard_options.credentials;
	g_autoptr(Topology) topology =
		credentials_open(&credentials, shard_options.cluster, error)
			? topology_fetch(shard_options.cluster, &credentials, error)
			: nullptr;

	return topology ? shards_of(topology) : nullptr;
}

struct shards *shards_from_options(GError **error)
{
	uint64_t count = 3;

	if (shard_options.cluster && shard_options.nodes)
		fail_usage(error, "give --cluster or --nodes, not both");
	else if (shard_options.cluster)
		return ask_cluster(error);
	else if (!shard_options.nodes)
		fputs("ringlb: assuming 3 primaries; --cluster or --nodes says otherwise\n",
		      stderr);
	else if (!parse_number(shard_options.nodes, 1, SLOT_COUNT, &count, error))
		fail_usage(error, "--nodes: %s", (*error)->message);
	return *error ? nullptr : shards_even(count);
}
