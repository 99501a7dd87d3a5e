#include <inttypes.h>
#include <stdio.h>

#include "base/lines.h"
#include "cli/chart.h"
#include "cli/command.h"
#include "cli/redis_advice.h"
#include "cli/redis_shards.h"
#include "keytool/advice.h"

enum { HOT_SHOWN = 5, HOT_IN_JSON = 20 };

static bool read_file(const char *path, struct key_reader *reader, struct tally *tally,
		      GError **error)
{
	g_autoptr(Lines) lines = lines_open(path, error);
	struct batch batch;

	while (lines && lines_fill(lines, error)) {
		while (lines_next(lines)) {
			bool was_monitor = reader->monitor;

			if (!key_reader_line(reader, lines->text, lines->length, &batch, error))
				return fail_within(error, "%s:%" PRIu64 ": ", lines->name,
						   lines->number);
			/* It is a MONITOR capture, so the earlier lines were not keys. */
			if (reader->monitor && !was_monitor) {
				reader->skipped += tally->batches;
				tally_clear(tally);
			}
			tally_add(tally, &batch);
		}
	}
	if (!lines || *error)
		return false;
	return tally->batches ||
	       fail(error,
		    "%s has no keys; give one batch a line with spaces between its keys, or the "
		    "output of `redis-cli MONITOR`",
		    lines->name);
}

static double mean(const struct tally *tally, const struct per_batch *figure)
{
	return (double)figure->total / (double)tally->batches;
}

static double share(const struct tally *tally, uint64_t keys)
{
	return (double)keys / (double)tally->keys.total;
}

static const char *node_of(const struct tally *tally, const struct hot *hot)
{
	uint16_t owner = tally->shards->owners[hot->slot];

	return owner == NO_OWNER ? "no node" : tally->shards->shard[owner].name.text;
}

static json_t *figure_json(const struct tally *tally, const struct per_batch *figure)
{
	return json_pack("{sf si}", "mean", mean(tally, figure), "most", figure->most);
}

static json_t *nodes_json(const struct tally *tally)
{
	json_t *nodes = json_array();

	for (uint32_t i = 0; i < tally->shards->count; i++)
		json_append(nodes, "{ss si sI sf}", "node", tally->shards->shard[i].name.text,
			    "slots", tally->shards->shard[i].slots, "keys",
			    (json_int_t)tally->load[i].keys, "share",
			    share(tally, tally->load[i].keys));
	return nodes;
}

static json_t *hot_json(const struct tally *tally)
{
	g_autoptr(GPtrArray) hottest = tally_hottest(tally, NO_OWNER, HOT_IN_JSON);
	json_t *list = json_array();

	EACH_POINTER(const struct hot, hot, hottest) {
		g_autofree char *name = hot_name(hot);

		json_append(list, "{ss sb si ss sI sf}", "name", name, "tagged", hot->tagged,
			    "slot", hot->slot, "node", node_of(tally, hot), "keys",
			    (json_int_t)hot->count, "share", share(tally, hot->count));
	}
	return list;
}

static void print_as_json(const struct tally *tally, const struct key_reader *reader,
			  const GArray *advice)
{
	json_t *list = json_array();

	EACH_ELEMENT(const struct advice, item, advice)
		json_append(list, "{ss ss}", "topic", item->topic, "text", item->text);
	print_json(json_pack(
		"{sI sI sI sI sI so so so s{sI sI} sf so so so}", "batches",
		(json_int_t)tally->batches, "keys", (json_int_t)tally->keys.total, "tagged",
		(json_int_t)tally->tagged, "skipped_lines", (json_int_t)reader->skipped,
		"crossslot", (json_int_t)tally->crossing + (json_int_t)reader->torn_transactions,
		"keys_per_batch", figure_json(tally, &tally->keys), "slots_per_batch",
		figure_json(tally, &tally->slots), "nodes_per_batch",
		figure_json(tally, &tally->nodes), "round_trips", "direct",
		(json_int_t)tally->slots.total, "gateway", (json_int_t)tally->nodes.total,
		"busiest", tally_load(tally, tally_busiest(tally)), "nodes", nodes_json(tally),
		"hot", hot_json(tally), "advice", list));
}

static void add_figure(struct grid *grid, const struct tally *tally, const char *name,
		       const struct per_batch *figure)
{
	grid_add(grid, TONE_PLAIN,
		 CELLS(name, show("%.1f", mean(tally, figure)).text,
		       show_count(figure->most, nullptr).text,
		       show_count(figure->total, nullptr).text));
}

static int busiest_first(const void *a, const void *b, void *tally)
{
	const struct node_load *load = ((const struct tally *)tally)->load;
	uint16_t x = *(const uint16_t *)a, y = *(const uint16_t *)b;

	return load[x].keys == load[y].keys ? x - y : load[x].keys > load[y].keys ? -1 : 1;
}

static void print_nodes(const struct tally *tally)
{
	static const struct column columns[] = {
		{ "node", true },	 { "keys", .width = 11 },
		{ "share", .width = 7 }, { "load ÷ fair", true, .width = 1, .gap = 1 },
		{ "", true, .gap = 1 },	 { 0 }
	};
	const struct shards *shards = tally->shards;
	g_autofree uint16_t *order = g_new(uint16_t, shards->count);
	double most = MAX(tally_load(tally, tally_busiest(tally)), 1);
	struct grid *grid = grid_new(columns);

	for (uint32_t i = 0; i < shards->count; i++)
		order[i] = i;
	qsort_r(order, shards->count, sizeof(*order), busiest_first, (void *)tally);
	for (uint32_t i = 0; i < shards->count; i++) {
		uint64_t keys = tally->load[order[i]].keys;
		double load = tally_load(tally, order[i]);

		if (chart_shows(grid, i, shards->count))
			grid_add(grid, TONE_PLAIN,
				 CELLS(shards->shard[order[i]].name.text,
				       show_count(keys, nullptr).text,
				       show("%.1f%%", share(tally, keys) * 100).text,
				       show("%.2f", load).text,
				       draw_bar(load / most, 1 / most).text));
	}
	putchar('\n');
	grid_print(grid);
}

static void print_hot(const struct tally *tally)
{
	g_autoptr(GPtrArray) hottest = tally_hottest(tally, NO_OWNER, HOT_SHOWN);

	if (hottest->len)
		printf("\nHottest %s:\n", !tally->tagged		       ? "keys"
					  : tally->tagged == tally->keys.total ? "tags"
									       : "tags and keys");
	EACH_POINTER(const struct hot, hot, hottest) {
		g_autofree char *name = hot_name(hot);

		printf("%6.1f%%  %s (slot %u, %s)\n", share(tally, hot->count) * 100, name,
		       hot->slot, node_of(tally, hot));
	}
}

static void print_as_text(const struct tally *tally, const struct key_reader *reader,
			  const GArray *advice)
{
	static const struct column columns[] = { { "for each batch", true },
						 { "mean", .width = 7 },
						 { "most", .width = 7 },
						 { "in all", .width = 11 },
						 { 0 } };
	struct grid *grid = grid_new(columns);

	printf("%s on %s; %.0f%% of the keys have a tag\n",
	       show_count(tally->batches, "batch").text,
	       show_count(tally->shards->count, "node").text, share(tally, tally->tagged) * 100);
	if (reader->skipped)
		printf("Skipped %s that MONITOR did not write, or did not finish\n",
		       show_count(reader->skipped, "line").text);
	add_figure(grid, tally, "keys", &tally->keys);
	add_figure(grid, tally, "slots (round trips without a gateway)", &tally->slots);
	add_figure(grid, tally, "nodes (round trips with the gateway)", &tally->nodes);
	putchar('\n');
	grid_print(grid);
	print_nodes(tally);
	print_hot(tally);
	puts("\nWhat to change:");
	for (guint i = 0; i < advice->len; i++)
		print_advice(g_array_index(advice, struct advice, i).text);
}

static bool run(char **arguments, GError **error)
{
	g_autofree struct shards *shards = shards_from_options(error);

	if (!shards)
		return false;

	g_autoptr(KeyReader) reader = key_reader_new();
	g_autofree struct tally *tally = tally_new(shards);

	if (!read_file(arguments[0], reader, tally, error))
		return false;

	g_autoptr(GArray) advice = advise(tally, reader);

	if (common.json)
		print_as_json(tally, reader, advice);
	else
		print_as_text(tally, reader, advice);
	return true;
}

COMMAND(redis_keys) = {
	.name = "redis keys",
	.arguments = "FILE",
	.summary = "Judge a key design: round trips, hot nodes and hot tags",
	.details =
		"FILE has one batch of keys a line, with spaces between them and redis-cli's\n"
		"quoting, or is the output of `redis-cli MONITOR`. A FILE of - is standard input.",
	.group = GROUP_REDIS,
	.reports = true,
	.options = (const GOptionEntry[]){ SHARD_OPTIONS, ALL_OPTION, { 0 } },
	.run = run,
};
