#include <curses.h>
#include <poll.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/top_rates.h"
#include "cli/top_view.h"

enum { PLAIN_WIDTH = 160, LEAST_INTERVAL = 100 };

static struct {
	const char *interval, *count;
	gboolean sorted;
} options = { "1s" };

struct screen {
	struct reading reading;
	GError *error; /* why the reading has no report */
	struct sheet *sheet;
	int first; /* the line at the top */
	bool paused;
};

static void lay_out(struct screen *screen)
{
	g_clear_pointer(&screen->sheet, sheet_free);
	screen->sheet = sheet_new(COLS);
	if (screen->error)
		sheet_say(screen->sheet, TONE_BAD, "%s", screen->error->message);
	else
		view_report(screen->sheet, screen->reading.report, options.sorted);
}

static attr_t style_of(enum tone tone)
{
	static const attr_t styles[TONE_COUNT] = { [TONE_TITLE] = A_BOLD,
						   [TONE_HEADING] = A_UNDERLINE,
						   [TONE_BAD] = A_BOLD | COLOR_PAIR(TONE_BAD),
						   [TONE_BUSY] = COLOR_PAIR(TONE_BUSY) };

	return styles[tone];
}

static const struct sheet_line *line_at(const struct screen *screen, int index)
{
	return &g_array_index(screen->sheet->lines, struct sheet_line, index);
}

/* In a table whose heading has scrolled away, the heading takes the place of the top row. */
static int top_line(const struct screen *screen)
{
	int index = screen->first;

	while (index > 0 && line_at(screen, index)->text[0] &&
	       line_at(screen, index)->tone != TONE_HEADING)
		index--;
	return line_at(screen, index)->tone == TONE_HEADING ? index : screen->first;
}

static void draw(struct screen *screen)
{
	int count = (int)screen->sheet->lines->len, rows = MIN(MAX(LINES - 1, 1), count);

	screen->first = CLAMP(screen->first, 0, count - rows);
	erase();
	for (int row = 0; row < rows; row++) {
		const struct sheet_line *line =
			line_at(screen, row ? screen->first + row : top_line(screen));

		attrset(style_of(line->tone));
		mvaddstr(row, 0, line->text);
	}

	g_autofree char *footer = g_strdup_printf(
		"%d-%d of %d  q quit  s %s  p %s  arrows, PgUp, PgDn scroll%*s", screen->first + 1,
		screen->first + rows, count, options.sorted ? "unsort" : "sort",
		screen->paused ? "resume" : "pause", COLS, "");

	attrset(A_REVERSE);
	mvaddnstr(LINES - 1, 0, footer, COLS);
	refresh();
}

static int lines_moved_by(int key)
{
	int page = MAX(LINES - 2, 1), all = G_MAXINT / 2;
	const struct {
		int key, letter, lines;
	} moves[] = { { KEY_UP, 'k', -1 },	{ KEY_DOWN, 'j', 1 },	 { KEY_PPAGE, 'b', -page },
		      { KEY_NPAGE, ' ', page }, { KEY_HOME, 'g', -all }, { KEY_END, 'G', all } };

	for (size_t i = 0; i < G_N_ELEMENTS(moves); i++)
		if (key == moves[i].key || key == moves[i].letter)
			return moves[i].lines;
	return 0;
}

/* If the hangup signal is ignored, getch() fails at once and for ever. */
static bool has_hung_up(void)
{
	struct pollfd input = { STDIN_FILENO };

	return poll(&input, 1, 0) > 0;
}

/* Answers keys until the next reading is due. Returns false to quit. */
static bool interact(struct screen *screen, int64_t interval)
{
	for (int64_t due = g_get_monotonic_time() + interval * 1000;;) {
		int64_t left = (due - g_get_monotonic_time()) / 1000;

		draw(screen);
		timeout(screen->paused ? -1 : (int)CLAMP(left, 0, G_MAXINT));

		int key = getch();

		if (key == 'q' || key == 'Q' || has_hung_up())
			return false;
		screen->first += lines_moved_by(key);
		screen->paused ^= key == 'p';
		options.sorted ^= key == 's';
		if (key == 's' || key == KEY_RESIZE)
			lay_out(screen);
		if (!screen->paused && g_get_monotonic_time() >= due - 1000)
			return true;
	}
}

static void show_live(struct reading *reading, int64_t interval, uint64_t count)
{
	struct screen screen = { *reading };

	cbreak();
	noecho();
	keypad(stdscr, true);
	curs_set(0);
	start_color();
	use_default_colors();
	init_pair(TONE_BAD, COLOR_RED, -1);
	init_pair(TONE_BUSY, COLOR_YELLOW, -1);
	for (lay_out(&screen); interact(&screen, interval) && count--; lay_out(&screen)) {
		g_clear_error(&screen.error);
		take_reading(&screen.reading, &screen.error);
	}
	endwin();
	sheet_free(screen.sheet);
	g_clear_error(&screen.error);
	*reading = screen.reading;
}

static void print_reading(const struct reading *reading)
{
	if (common.json) {
		g_autofree char *text = json_dumps(reading->report, JSON_REAL_PRECISION(12));

		puts(text);
		return;
	}

	g_autoptr(Sheet) sheet = sheet_new(PLAIN_WIDTH);

	view_report(sheet, reading->report, options.sorted);
	for (guint i = 0; i < sheet->lines->len; i++)
		puts(g_array_index(sheet->lines, struct sheet_line, i).text);
}

static void print_readings(struct reading *reading, int64_t interval, uint64_t count,
			   GError **error)
{
	for (uint64_t i = 0; i < count && !fflush(stdout); i++) {
		g_usleep(interval * 1000);
		if (!take_reading(reading, error))
			return;
		fputs(i && !common.json ? "\n" : "", stdout);
		print_reading(reading);
	}
}

/* nullptr where there is no terminal that can move its cursor. */
static SCREEN *open_terminal(void)
{
	if (common.json || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) ||
	    !g_strcmp0(getenv("TERM"), "dumb"))
		return nullptr;
	return newterm(nullptr, stdout, stdin);
}

static bool run(char **arguments, GError **error)
{
	struct reading reading = { 0 };
	uint64_t count = 0;
	int64_t interval;

	if (!parse_duration(options.interval, &interval, error) ||
	    (options.count && !parse_number(options.count, 1, INT64_MAX, &count, error)))
		return as_usage(error);
	if (interval < LEAST_INTERVAL)
		return fail_usage(error, "--interval is at least %dms, not %s", LEAST_INTERVAL,
				  options.interval);
	if (!take_reading(&reading, error))
		return false;

	SCREEN *terminal = open_terminal();

	if (terminal) {
		show_live(&reading, interval, count ? count : UINT64_MAX);
		delscreen(terminal);
	} else {
		print_readings(&reading, interval, MAX(count, 1), error);
	}
	json_decref(reading.report);
	return !*error;
}

/* clang-format off */
static const GOptionEntry entries[] = {
	{ "interval", 0, 0, G_OPTION_ARG_STRING, &options.interval,
	  "Time between readings (default: 1s)", "TIME" },
	{ "count", 'n', 0, G_OPTION_ARG_STRING, &options.count, "End after so many readings", "N" },
	{ "sort", 0, 0, G_OPTION_ARG_NONE, &options.sorted,
	  "List backends that are down first, and then the busiest", nullptr },
	{ 0 },
};
/* clang-format on */

COMMAND(command) = {
	.name = "top",
	.summary = "Watch rates, shares, health, migrations, drops and hot slots",
	.details = "Keys: q quits, s sorts, p pauses, and the arrows, PgUp, PgDn, Home and End "
		   "scroll. Off a terminal, or with --json, it measures for one interval and "
		   "prints that.",
	.group = GROUP_WATCH,
	.reports = true,
	.options = entries,
	.run = run,
};
