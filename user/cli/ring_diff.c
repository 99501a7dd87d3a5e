#include <stdio.h>

#include "cli/chart.h"
#include "cli/command.h"
#include "cli/ring_source.h"

/* One backend, in either config or both. */
struct diff_row {
	const struct backend *old, *new;
	uint64_t kept, gained, lost;
};

static const struct backend *backend_of(const struct diff_row *row)
{
	return row->new ? row->new : row->old;
}

static double share(uint64_t positions)
{
	return (double)positions / RING_SIZE;
}

static double net_change(const struct diff_row *row)
{
	return share(row->gained) - share(row->lost);
}

static int gainers_first(const void *a, const void *b)
{
	if (net_change(a) != net_change(b))
		return net_change(a) > net_change(b) ? -1 : 1;
	return strcmp(backend_of(a)->address, backend_of(b)->address);
}

/* Moves each new backend into the row of the old one with the same name, or the same address. */
static void match(const struct members *new, struct diff_row *rows, uint32_t old_count,
		  bool by_name)
{
	g_autoptr(GHashTable) unmatched = by_name ? g_hash_table_new(g_str_hash, g_str_equal)
						  : g_hash_table_new(endpoint_hash, endpoint_same);

	for (struct diff_row *row = rows; row < rows + old_count; row++)
		if (!row->new && (!by_name || row->old->name))
			g_hash_table_insert(unmatched,
					    by_name ? row->old->name : (void *)&row->old->at, row);
	for (struct diff_row *own = rows + old_count; own < rows + old_count + new->count; own++) {
		if (!own->new || (by_name && !own->new->name))
			continue;
		struct diff_row *row = g_hash_table_lookup(
			unmatched, by_name ? own->new->name : (const void *)&own->new->at);

		if (row)
			row->new = g_steal_pointer(&own->new);
	}
}

/* Returns the rows, and renames the new ring's owners to their numbers. */
static GArray *pair_backends(const struct ring_source *old, struct ring_source *new, GError **error)
{
	uint32_t old_count = old->members->count;
	g_autoptr(GArray) rows = g_array_new(false, true, sizeof(struct diff_row));
	struct diff_row *row =
		(struct diff_row *)g_array_set_size(rows, old_count + new->members->count)->data;
	g_autofree uint32_t *by_place = g_new(uint32_t, new->pool->backend_count);
	g_autofree uint32_t *names = g_new(uint32_t, new->members->count);
	uint32_t count = 0;

	for (uint32_t i = 0; i < old_count; i++)
		row[i].old = old->members->backends[i];
	for (uint32_t i = 0; i < new->members->count; i++)
		row[old_count + i].new = new->members->backends[i];
	match(new->members, row, old_count, true);
	match(new->members, row, old_count, false);
	for (uint32_t i = 0; i < rows->len; i++) {
		if (row[i].new)
			by_place[row[i].new - new->pool->backends] = count;
		if (backend_of(&row[i]))
			row[count++] = row[i];
	}
	for (uint32_t i = 0; i < new->members->count; i++)
		names[i] = by_place[new->members->backends[i] - new->pool->backends];

	g_autofree struct ring *unnamed = new->ring;

	new->ring = ring_rename(unnamed, names, error);
	return new->ring ? g_array_set_size(g_steal_pointer(&rows), count) : nullptr;
}

static void tally(const struct ring *old, const struct ring *new, struct diff_row *rows)
{
	for (struct overlay o = { old, new }; overlay_next(&o);) {
		if (o.owner_a == o.owner_b) {
			rows[o.owner_a].kept += o.end - o.start;
		} else {
			rows[o.owner_a].lost += o.end - o.start;
			rows[o.owner_b].gained += o.end - o.start;
		}
	}
}

static const char *change_of(const struct diff_row *row)
{
	if (!row->old || !row->new)
		return row->new ? "added" : "removed";
	if (row->old->weight != row->new->weight)
		return "reweighted";
	return endpoint_compare(&row->old->at, &row->new->at) ? "readdressed" : nullptr;
}

static void print_as_json(struct ring_diff diff, const struct diff_row *rows, uint32_t count)
{
	json_t *backends = json_array();

	for (const struct diff_row *row = rows; row < rows + count; row++)
		json_append(backends, "{ss ss* ss* sf sf sf sf}", "address",
			    backend_of(row)->address, "name", backend_of(row)->name, "change",
			    change_of(row), "before", share(row->kept + row->lost), "after",
			    share(row->kept + row->gained), "gained", share(row->gained), "lost",
			    share(row->lost));
	print_json(json_pack("{sf sf so}", "moved", diff.moved, "minimum", diff.minimum, "backends",
			     backends));
}

static void print_rows(struct diff_row *rows, uint32_t count)
{
	static const struct column columns[] = { { "backend", true },
						 { "before", .width = 11 },
						 { "after", .width = 11 },
						 { "gains", .width = 11 },
						 { "loses", .width = 11 },
						 { "", true, .gap = 1 },
						 { 0 } };
	uint32_t changed = 0;

	EACH_OF(row, rows, count)
		if (row->gained || row->lost || change_of(row))
			rows[changed++] = *row;
	if (!changed)
		return;

	struct grid *grid = grid_new(columns);

	EACH_OF(row, rows, changed)
		if (chart_shows(grid, row - rows, changed))
			grid_add(grid, TONE_PLAIN,
				 CELLS(backend_of(row)->address,
				       show_share(share(row->kept + row->lost)).text,
				       show_share(share(row->kept + row->gained)).text,
				       show_share(share(row->gained)).text,
				       show_share(share(row->lost)).text, change_of(row)));
	putchar('\n');
	grid_print(grid);
}

static void print_summary(struct ring_diff diff)
{
	if (diff.moved == 0)
		puts("Nothing moves.");
	else if (diff.minimum == 0)
		printf("%s of the ring moves, though no share changes.\n",
		       show_share(diff.moved).text);
	else
		printf("%s of the ring moves: %.2f times the minimum of %s.\n",
		       show_share(diff.moved).text, diff.moved / diff.minimum,
		       show_share(diff.minimum).text);
}

static bool run(char **arguments, GError **error)
{
	g_auto(RingSource) old = { 0 };
	g_auto(RingSource) new = { 0 };

	if (!ring_source_place(&old, arguments[0], arguments[2], error) ||
	    !ring_source_place(&new, arguments[1], arguments[2], error))
		return false;
	if (old.slots != new.slots)
		return fail_usage(error, "only one config steers this pool by slot; give --slots");

	g_autoptr(GArray) rows = pair_backends(&old, &new, error);

	if (!rows)
		return false;
	struct ring_diff diff = ring_diff(old.ring, new.ring, rows->len);

	tally(old.ring, new.ring, (struct diff_row *)rows->data);
	g_array_sort(rows, gainers_first);
	if (common.json) {
		print_as_json(diff, (struct diff_row *)rows->data, rows->len);
	} else {
		print_summary(diff);
		print_rows((struct diff_row *)rows->data, rows->len);
	}
	return true;
}

COMMAND(ring_diff_command) = {
	.name = "ring diff",
	.arguments = "OLD NEW POOL",
	.summary = "Show how much of a ring moves between two configs",
	.details = "The minimum is the least that any ring with the new shares could have moved.\n"
		   "A backend is the same in both configs if its name is, or else its address.",
	.group = GROUP_RING,
	.reports = true,
	.options = (const GOptionEntry[]){ REQUIRE_OPTION, SLOTS_OPTION, ALL_OPTION, { 0 } },
	.run = run,
};
