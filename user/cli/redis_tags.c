#include <stdio.h>

#include "cli/command.h"
#include "cli/redis_shards.h"

static char *per_node;

static void print_as_json(const struct shards *shards, const struct tag *tags, uint32_t count)
{
	json_t *list = json_array();

	for (const struct tag *tag = tags; tag < tags + count; tag++)
		json_append(list, "{ss si ss}", "tag", tag->text, "slot", tag->slot, "node",
			    shards->shard[shards->owners[tag->slot]].name.text);
	print_json(json_pack("{so}", "tags", list));
}

static bool run(char **arguments, GError **error)
{
	uint64_t each = 1;

	if (per_node && !parse_number(per_node, 1, SLOT_COUNT, &each, error))
		return fail_usage(error, "--per-node: %s", (*error)->message);

	g_autofree struct shards *shards = shards_from_options(error);
	g_autofree struct tag *tags = shards ? shards_tags(shards, each, error) : nullptr;

	if (!tags)
		return false;
	if (common.json)
		print_as_json(shards, tags, each * shards->count);
	for (uint32_t i = 0; !common.json && i < each * shards->count; i++)
		puts(tags[i].text);
	return true;
}

COMMAND(redis_tags) = {
	.name = "redis tags",
	.summary = "Print short hash tags that fall evenly on the primaries",
	.details =
		"Put one in braces before each key, chosen by a hash of the whole key. A batch "
		"then\n"
		"has one slot for each tag, and every node gets the same load. More tags for each\n"
		"node mean more round trips, and leave room to add nodes without renaming keys.",
	.group = GROUP_REDIS,
	.reports = true,
	.options =
		(const GOptionEntry[]){
			{ "per-node", 0, 0, G_OPTION_ARG_STRING, &per_node,
			  "How many tags for each primary (default: 1)", "N" },
			SHARD_OPTIONS,
			{ 0 },
		},
	.run = run,
};
