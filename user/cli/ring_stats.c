#include <inttypes.h>
#include <stdio.h>

#include "cli/chart.h"
#include "cli/command.h"
#include "cli/ring_source.h"
#include "ring/pack.h"
#include "ring/survey.h"

struct share_row {
	const struct backend *backend;
	double share, fair;
};

struct ring_stats {
	const struct ring_source *source;
	const char *kind;
	struct share_row *rows;
	uint32_t count;
	struct evenness evenness;
	uint64_t bytes;
	uint64_t fingerprint;
};

static double load_of(const struct share_row *row)
{
	return row->fair > 0 ? row->share / row->fair : 0;
}

static int as_written(const void *a, const void *b)
{
	return ((const struct share_row *)a)->backend < ((const struct share_row *)b)->backend ? -1
											       : 1;
}

static int busiest_first(const void *a, const void *b)
{
	return load_of(a) == load_of(b) ? as_written(a, b) : load_of(a) > load_of(b) ? -1 : 1;
}

static void print_as_json(const struct ring_stats *stats)
{
	const struct ring *ring = stats->source->ring;
	json_t *backends = json_array();

	qsort(stats->rows, stats->count, sizeof(struct share_row), as_written);
	EACH_OF(row, stats->rows, stats->count)
		json_append(backends, "{ss ss* si sf sf}", "address", row->backend->address, "name",
			    row->backend->name, "weight", row->backend->weight, "share", row->share,
			    "fair", row->fair);
	print_json(json_pack(
		"{ss ss si si si sI so sf sf sf so}", "pool", stats->source->pool->name, "ring",
		stats->kind, "points", ring->points, "arcs", ring->count, "collisions",
		ring->collisions, "bytes", (json_int_t)stats->bytes, "fingerprint",
		json_hex(stats->fingerprint), "variation", stats->evenness.variation, "busiest",
		stats->evenness.busiest, "idlest", stats->evenness.idlest, "backends", backends));
}

static void print_rows(const struct ring_stats *stats)
{
	static const struct column columns[] = { { "backend", true },
						 { "weight" },
						 { "share", .width = 11 },
						 { "fair", .width = 11 },
						 { "share ÷ fair", true, .width = 1, .gap = 1 },
						 { "", true, .gap = 1 },
						 { 0 } };
	double busiest = stats->evenness.busiest;
	struct grid *grid = grid_new(columns);
	uint32_t count = stats->count;

	qsort(stats->rows, count, sizeof(struct share_row), busiest_first);
	/* Backends without weight sort last, where they would crowd out the idlest. */
	while (!chart_all && stats->count > 3 * CHART_EXTREMES &&
	       !stats->rows[count - 1].backend->weight)
		count--;
	EACH_OF(row, stats->rows, count) {
		uint32_t weight = row->backend->weight;

		if (chart_shows(grid, row - stats->rows, count))
			grid_add(grid, TONE_PLAIN,
				 CELLS(row->backend->address, show("%u", weight).text,
				       show_share(row->share).text, show_share(row->fair).text,
				       weight ? show("%.4f", load_of(row)).text : nullptr,
				       draw_bar(load_of(row) / busiest, weight ? 1 / busiest : 0)
					       .text));
	}
	grid_print(grid);
	if (count < stats->count)
		printf("... and %s of weight 0\n",
		       show_count(stats->count - count, "backend").text);
}

static void print_as_text(const struct ring_stats *stats)
{
	const struct ring *ring = stats->source->ring;

	say("Pool %s: %s on a %s", stats->source->pool->name,
	    show_count(stats->count, "backend").text,
	    stats->source->slots		       ? "slot table"
	    : stats->source->pool->ring == RING_KETAMA ? "ketama ring"
						       : "balanced ring");
	putchar('\n');
	print_rows(stats);
	printf("\nbusiest ÷ fair            %.4f\n", stats->evenness.busiest);
	printf("idlest ÷ fair             %.4f\n", stats->evenness.idlest);
	printf("coefficient of variation  %.4f%%\n", stats->evenness.variation * 100);
	printf("points                    %s\n", show_count(ring->points, nullptr).text);
	printf("collisions                %s\n", show_count(ring->collisions, nullptr).text);
	printf("bytes                     %s (%s a backend)\n",
	       show_count(stats->bytes, nullptr).text,
	       show_count(stats->bytes / stats->count, nullptr).text);
	printf("fingerprint               %016" PRIx64 "\n", stats->fingerprint);
}

static bool run(char **arguments, GError **error)
{
	g_auto(RingSource) source = { 0 };

	if (!ring_source_place(&source, arguments[0], arguments[1], error))
		return false;

	const struct members *members = source.members;
	g_autofree struct share_row *rows = g_new(struct share_row, members->count);
	struct ring_stats stats = {
		.source = &source,
		.kind = source.slots ? "slots" : ring_names[source.pool->ring],
		.rows = rows,
		.count = members->count,
		.evenness = ring_evenness(source.lengths, members->ring, members->count),
		.bytes = ring_kernel_bytes(source.ring, members->count),
		.fingerprint = ring_fingerprint(source.ring, members->ring, members->count),
	};

	for (uint32_t i = 0; i < members->count; i++)
		rows[i] = (struct share_row){ members->backends[i],
					      (double)source.lengths[i] / RING_SIZE,
					      members->ring[i].weight / (double)members->weight };
	if (common.json)
		print_as_json(&stats);
	else
		print_as_text(&stats);
	return true;
}

COMMAND(ring_stats) = {
	.name = "ring stats",
	.arguments = "CONFIG POOL",
	.summary = "Show each backend's share of a ring against its weight",
	.details = "Shares are exact: they are summed from the ring's arcs, with no sampling. The\n"
		   "tick on each bar is the fair share. Bytes are what the kernel allocates.",
	.group = GROUP_RING,
	.reports = true,
	.options = (const GOptionEntry[]){ REQUIRE_OPTION, SLOTS_OPTION, ALL_OPTION, { 0 } },
	.run = run,
};
