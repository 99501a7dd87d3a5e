#include "cli/sheet.h"

#include <wchar.h>

enum { MOST_COLUMNS = 16, GAP = 2, LEAST_CUT = 12 };

struct grid {
	const struct column *columns;
	int count;
	int widths[MOST_COLUMNS]; /* 0: left out */
	GPtrArray *cells;
	GArray *tones;
};

static int cells_of(const char *character)
{
	int width = wcwidth((wchar_t)g_utf8_get_char(character));

	return width < 0 ? 1 : width;
}

/* Returns where the text stops fitting, and sets the room that it takes up to there. */
static const char *measure(const char *text, int room, int *used)
{
	for (*used = 0; *text && *used + cells_of(text) <= room; text = g_utf8_next_char(text))
		*used += cells_of(text);
	return text;
}

static int width_of(const char *text)
{
	int used;

	measure(text, G_MAXINT / 2, &used);
	return used;
}

struct sheet *sheet_new(int width)
{
	return NEW(struct sheet, g_array_new(false, false, sizeof(struct sheet_line)),
		   MAX(width, 4));
}

void sheet_free(struct sheet *sheet)
{
	for (guint i = 0; i < sheet->lines->len; i++)
		g_free(g_array_index(sheet->lines, struct sheet_line, i).text);
	g_array_unref(sheet->lines);
	g_free(sheet);
}

static void add_line(struct sheet *sheet, char *text, enum tone tone)
{
	g_array_append_vals(sheet->lines, &(struct sheet_line){ g_strchomp(text), tone }, 1);
}

void sheet_say(struct sheet *sheet, enum tone tone, const char *format, ...)
{
	g_autofree char *raw = FORMATTED(format);
	g_autofree char *text = printable(raw, -1);
	const char *rest = text;
	int indent = 0, used;

	do {
		const char *end = measure(rest, sheet->width - indent, &used);
		const char *space = *end ? memrchr(rest, ' ', end - rest + 1) : NULL;

		end = space && space > rest ? space : end;
		add_line(sheet, g_strdup_printf("%*s%.*s", indent, "", (int)(end - rest), rest),
			 tone);
		rest = end + strspn(end, " ");
		indent = GAP;
	} while (*rest);
}

struct grid *grid_new(const struct column *columns)
{
	struct grid grid = { columns, .cells = g_ptr_array_new_with_free_func(g_free),
			     .tones = g_array_new(false, false, sizeof(enum tone)) };

	while (grid.count < MOST_COLUMNS && columns[grid.count].title)
		grid.count++;
	return g_memdup2(&grid, sizeof(grid));
}

void grid_add(struct grid *grid, enum tone tone, const char *const *cells)
{
	g_array_append_val(grid->tones, tone);
	for (int i = 0; i < grid->count; i++) {
		char *text = printable(cells[i] ? cells[i] : "", -1);

		g_ptr_array_add(grid->cells, text);
		if (*text)
			grid->widths[i] = MAX(grid->widths[i], width_of(text));
	}
}

static int excess(const struct grid *grid, int room)
{
	int total = -GAP;

	for (int i = 0; i < grid->count; i++)
		total += grid->widths[i] ? grid->widths[i] + GAP : 0;
	return total - room;
}

static void cut(struct grid *grid, int column, int room, int least)
{
	int *width = &grid->widths[column];

	*width = CLAMP(*width - excess(grid, room), MIN(*width, least), *width);
}

static void fit_columns(struct grid *grid, int room)
{
	int last = grid->count - 1;

	for (int i = 0; i < grid->count; i++)
		if (grid->widths[i])
			grid->widths[i] = MAX(grid->widths[i], width_of(grid->columns[i].title));

	int whole = grid->widths[last];

	cut(grid, last, room, LEAST_CUT);
	cut(grid, 0, room, room / 2);
	for (int rank = MOST_COLUMNS; rank > 0 && excess(grid, room) > 0; rank--)
		for (int i = 0; i < grid->count; i++)
			if (grid->columns[i].rank == rank)
				grid->widths[i] = 0;
	if (grid->widths[last])
		grid->widths[last] = whole;
	cut(grid, last, room, LEAST_CUT);
	cut(grid, 0, room, 1);
}

static void append_cell(GString *line, const char *text, int width, bool left)
{
	int used;
	const char *end = measure(text, width, &used);
	bool is_cut = *end;

	if (is_cut)
		end = measure(text, width - 1, &used);
	used += is_cut;
	for (int i = used; !left && i < width; i++)
		g_string_append_c(line, ' ');
	g_string_append_len(line, text, end - text);
	g_string_append(line, is_cut ? "…" : "");
	for (int i = left ? used : width; i < width + GAP; i++)
		g_string_append_c(line, ' ');
}

static void add_row(struct sheet *sheet, const struct grid *grid, const char *const *cells,
		    enum tone tone)
{
	GString *line = g_string_new(NULL);
	int used;

	for (int i = 0; i < grid->count; i++)
		if (grid->widths[i])
			append_cell(line, cells ? cells[i] : grid->columns[i].title,
				    grid->widths[i], grid->columns[i].left);
	g_string_truncate(line, measure(line->str, sheet->width, &used) - line->str);
	add_line(sheet, g_string_free(line, false), tone);
}

void sheet_add_grid(struct sheet *sheet, struct grid *grid)
{
	fit_columns(grid, sheet->width);
	if (grid->tones->len)
		add_row(sheet, grid, NULL, TONE_HEADING);
	for (size_t row = 0; row < grid->tones->len; row++)
		add_row(sheet, grid, (const char **)grid->cells->pdata + row * grid->count,
			g_array_index(grid->tones, enum tone, row));
	g_ptr_array_unref(grid->cells);
	g_array_unref(grid->tones);
	g_free(grid);
}
