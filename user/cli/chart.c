#include "cli/chart.h"

#include <math.h>

enum { BAR_WIDTH = 24 };

gboolean chart_all;

struct bar draw_bar(double fraction, double mark)
{
	static const char *const eighths[] = { " ", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█" };
	long left = lround(CLAMP(fraction, 0, 1) * BAR_WIDTH * 8);
	long tick = mark > 0 ? lround(MIN(mark, 1) * BAR_WIDTH) : -1;
	struct bar bar = { "" };
	char *end = bar.text;

	for (long column = 0; left > 0 || column <= tick; column++, left -= 8) {
		end = g_stpcpy(end, column == tick ? "|" : "");
		end = g_stpcpy(end, left > 0 || column < tick ? eighths[CLAMP(left, 0, 8)] : "");
	}
	return bar;
}

bool chart_shows(struct grid *grid, uint32_t row, uint32_t count)
{
	if (chart_all || count <= 3 * CHART_EXTREMES || row < CHART_EXTREMES ||
	    row >= count - CHART_EXTREMES)
		return true;
	if (row == CHART_EXTREMES)
		grid_note(grid, "... %s more in between; --all shows them",
			  show_count(count - 2 * CHART_EXTREMES, nullptr).text);
	return false;
}

struct shown show_seconds(const json_t *object, const char *key)
{
	return show_duration((int64_t)json_get_number(object, key) * 1000);
}

struct shown show_share(double fraction)
{
	double percent = fabs(fraction) * 100;
	int decimals = percent > 0 ? 3 - (int)floor(log10(percent * 1.00005)) : 0;
	return show("%.*f%%", CLAMP(decimals, 0, 8), fraction * 100);
}

struct shown show_count(uint64_t count, const char *noun)
{
	const char *plural = count == 1 || !noun ? "" : g_str_has_suffix(noun, "ch") ? "es" : "s";
	struct shown groups = { "" };

	for (; count >= 1000; count /= 1000)
		groups = show(",%03d%s", (int)(count % 1000), groups.text);
	return show("%d%s%s%s%s", (int)count, groups.text, noun ? " " : "", noun ? noun : "",
		    plural);
}
