#include "cli/redis_shards.h"

#include <signal.h>
#include <stdio.h>

#include "cli/command.h"
#include "redis/follower.h"

struct shard_options shard_options;

static int ask_cluster(struct shards **shards)
{
	g_autoptr(GError) error = NULL;
	/* Ignore SIGPIPE only while talking to Redis, so that `| head` still ends us.
	 */
	sighandler_t usual = signal(SIGPIPE, SIG_IGN);
	g_autoptr(Topology) topology =
		topology_fetch(shard_options.cluster, &shard_options.credentials, &error);

	signal(SIGPIPE, usual);
	if (!topology)
		return report_error(error);
	*shards = shards_of(topology);
	return EXIT_DONE;
}

int shards_from_options(struct shards **shards)
{
	g_autoptr(GError) error = NULL;
	uint64_t count = 3;

	if (shard_options.cluster && shard_options.nodes)
		return report_usage("give --cluster or --nodes, not both");
	if (shard_options.cluster)
		return ask_cluster(shards);
	if (!shard_options.nodes)
		fputs("ringlb: assuming 3 primaries; --cluster or --nodes says otherwise\n",
		      stderr);
	else if (!parse_number(shard_options.nodes, 1, SLOT_COUNT, &count, &error))
		return report_usage("--nodes: %s", error->message);
	*shards = shards_even(count);
	return EXIT_DONE;
}
