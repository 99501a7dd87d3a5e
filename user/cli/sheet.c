#include "cli/sheet.h"

#include <stdio.h>
#include <wchar.h>

enum { GAP = 2, LEAST_CUT = 12 };

struct grid_row {
	enum tone tone;
	char *note; /* in place of the cells */
	char *cells[MOST_COLUMNS];
};

struct grid {
	const struct column *columns;
	int count;
	int widths[MOST_COLUMNS]; /* of the longest texts, and then as laid out */
	GArray *rows;
};

static int cells_of(const char *character)
{
	int width = g_ascii_isprint(*character) ? 1 : wcwidth((wchar_t)g_utf8_get_char(character));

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
		const char *space = *end ? memrchr(rest, ' ', end - rest + 1) : nullptr;

		end = space && space > rest ? space : end;
		add_line(sheet, g_strdup_printf("%*s%.*s", indent, "", (int)(end - rest), rest),
			 tone);
		rest = end + strspn(end, " ");
		indent = GAP;
	} while (*rest);
}

static void clear_row(void *data)
{
	struct grid_row *row = data;

	g_free(row->note);
	for (int i = 0; i < MOST_COLUMNS; i++)
		g_free(row->cells[i]);
}

struct grid *grid_new(const struct column *columns)
{
	struct grid *grid = NEW(struct grid, columns,
				.rows = g_array_new(false, false, sizeof(struct grid_row)));

	g_array_set_clear_func(grid->rows, clear_row);
	while (columns[grid->count].title)
		grid->count++;
	return grid;
}

void grid_add(struct grid *grid, enum tone tone, const char *const *cells)
{
	struct grid_row row = { tone };

	for (int i = 0; i < grid->count; i++) {
		row.cells[i] = printable(cells[i] ? cells[i] : "", -1);
		grid->widths[i] = MAX(grid->widths[i], width_of(row.cells[i]));
	}
	g_array_append_val(grid->rows, row);
}

void grid_note(struct grid *grid, const char *format, ...)
{
	g_autofree char *text = FORMATTED(format);

	g_array_append_vals(grid->rows, &(struct grid_row){ .note = printable(text, -1) }, 1);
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
	int last = grid->count - 1, whole = grid->widths[last];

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

/* nullptr cells stand for the titles. With `fitted`, texts are cut and columns of width 0 left out.
 */
static char *row_text(const struct column *columns, const int *widths, bool fitted,
		      const char *const *cells)
{
	GString *line = g_string_sized_new(128);
	int spaces = 0; /* that go before the next text, so that a line ends with none */

	for (int i = 0; columns[i].title; i++) {
		const char *text = !cells ? columns[i].title : cells[i] ? cells[i] : "";
		int width = columns[i].width || !widths ? columns[i].width : widths[i], used;
		const char *end = measure(text, fitted ? width : G_MAXINT / 2, &used);
		bool is_cut = *end;

		if (fitted && !width)
			continue;
		if (is_cut)
			end = measure(text, width - 1, &used);

		int padding = MAX(width - used - is_cut, 0);

		for (spaces += columns[i].gap + (columns[i].left ? 0 : padding); *text && spaces;
		     spaces--)
			g_string_append_c(line, ' ');
		g_string_append(g_string_append_len(line, text, end - text), is_cut ? "…" : "");
		spaces += (columns[i].left ? padding : 0) + (fitted ? GAP : 1);
	}
	return g_string_free(line, false);
}

/* To the sheet, or with nullptr to standard output. A nullptr row stands for the titles. */
static void write_row(struct sheet *sheet, const struct grid *grid, const struct grid_row *row)
{
	g_autofree char *text = row && row->note
					? g_strdup(row->note)
					: row_text(grid->columns, grid->widths, sheet,
						   row ? (const char **)row->cells : nullptr);
	int used;

	if (sheet)
		add_line(sheet, g_strndup(text, measure(text, sheet->width, &used) - text),
			 row ? row->tone : TONE_HEADING);
	else if (*text)
		puts(text);
}

void sheet_add_grid(struct sheet *sheet, struct grid *grid)
{
	for (int i = 0; i < grid->count; i++)
		if (grid->widths[i] || !sheet)
			grid->widths[i] = MAX(grid->widths[i], width_of(grid->columns[i].title));
	if (sheet)
		fit_columns(grid, sheet->width);
	if (grid->rows->len || !sheet)
		write_row(sheet, grid, nullptr);
	EACH_ELEMENT(struct grid_row, row, grid->rows)
		write_row(sheet, grid, row);
	g_array_unref(grid->rows);
	g_free(grid);
}

void print_row(const struct column *columns, const char *const *cells)
{
	g_autofree char *text = row_text(columns, nullptr, false, cells);

	puts(text);
}
