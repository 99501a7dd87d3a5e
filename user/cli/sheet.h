/* Tables, and sheets of lines that fit a width. Any text that goes in is made safe for a terminal.
 */
#pragma once

#include "base/text.h"

enum tone { TONE_PLAIN, TONE_TITLE, TONE_HEADING, TONE_BAD, TONE_BUSY, TONE_COUNT };

struct sheet_line {
	char *text;
	enum tone tone;
};

struct sheet {
	GArray *lines;
	int width;
};

struct sheet *sheet_new(int width);
void sheet_free(struct sheet *sheet);
typedef struct sheet Sheet;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Sheet, sheet_free)

/* Wraps at spaces. */
void sheet_say(struct sheet *sheet, enum tone tone, const char *format, ...) G_GNUC_PRINTF(3, 4);

struct column {
	const char *title;
	bool left;
	int rank; /* on a sheet too narrow for all, the highest goes first. 0 stays, and may be cut.
		   */
	int width; /* in a printed table, which a longer text overflows. 0: that of its longest. */
	int gap;   /* extra spaces before it */
};

enum { MOST_COLUMNS = 16 };

/* The texts of a row, for grid_add() or print_row(). Those left out, or nullptr, are empty. */
#define CELLS(...) ((const char *[MOST_COLUMNS]){ __VA_ARGS__ })

struct grid;

/* The columns end with one whose title is nullptr. */
struct grid *grid_new(const struct column *columns);
void grid_add(struct grid *grid, enum tone tone, const char *const *cells);
/* Adds a line that is outside the columns. */
void grid_note(struct grid *grid, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Frees the grid. A sheet leaves out empty columns, and cuts the last to the room that is left.
 * With no sheet, the whole table goes to standard output. */
void sheet_add_grid(struct sheet *sheet, struct grid *grid);
#define grid_print(grid) sheet_add_grid(nullptr, grid)

/* For a table too long to hold: prints one row, or with nullptr the titles, at the columns' own
 * widths. The texts must be safe for a terminal already. */
void print_row(const struct column *columns, const char *const *cells);
