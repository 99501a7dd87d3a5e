#include "cli/chart.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { BAR_WIDTH = 24 };

gboolean chart_all;

void print_bar(double fraction, double mark)
{
	static const char *const eighths[] = { " ", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█" };
	long left = lround(CLAMP(fraction, 0, 1) * BAR_WIDTH * 8);
	long tick = mark > 0 ? lround(MIN(mark, 1) * BAR_WIDTH) : -1;

	fputs(left || tick >= 0 ? "  " : "", stdout);
	for (long column = 0; left > 0 || column <= tick; column++, left -= 8) {
		fputs(column == tick ? "|" : "", stdout);
		fputs(left > 0 || column < tick ? eighths[CLAMP(left, 0, 8)] : "", stdout);
	}
	putchar('\n');
}

bool chart_shows(uint32_t row, uint32_t count)
{
	if (chart_all || count <= 3 * CHART_EXTREMES || row < CHART_EXTREMES ||
	    row >= count - CHART_EXTREMES)
		return true;
	if (row == CHART_EXTREMES)
		printf("... %s more in between; --all shows them\n",
		       show_count(count - 2 * CHART_EXTREMES, NULL).text);
	return false;
}

struct shown show_share(double fraction)
{
	double percent = fabs(fraction) * 100;
	int decimals = percent > 0 ? 3 - (int)floor(log10(percent * 1.00005)) : 0;
	return show("%.*f%%", CLAMP(decimals, 0, 8), fraction * 100);
}

struct shown show_count(uint64_t count, const char *noun)
{
	struct shown shown;
	char digits[24], *out = shown.text;
	int length = snprintf(digits, sizeof(digits), "%" PRIu64, count);

	for (int i = 0; i < length; i++) {
		if (i && (length - i) % 3 == 0)
			*out++ = ',';
		*out++ = digits[i];
	}
	*out = '\0';
	if (noun)
		snprintf(out, shown.text + sizeof(shown.text) - out, " %s%s", noun,
			 count == 1			? ""
			 : g_str_has_suffix(noun, "ch") ? "es"
							: "s");
	return shown;
}
