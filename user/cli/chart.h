/* Pieces of the tables and bar charts that reports print. */
#pragma once

#include "base/json.h"
#include "cli/sheet.h"

/* How many rows of a long chart are shown from each end. */
enum { CHART_EXTREMES = 8 };

extern gboolean chart_all;

/* A row for a GOptionEntry table. */
/* clang-format off */
#define ALL_OPTION                                                                                 \
	{ "all", 0, 0, G_OPTION_ARG_NONE, &chart_all, "Show every row, not just the extremes", nullptr }
/* clang-format on */

struct bar {
	char text[80];
};

/* Fills `fraction` of the chart's width, with a tick at `mark` if that is above 0. */
struct bar draw_bar(double fraction, double mark);

/* Whether a chart of `count` sorted rows shows this one. Adds a note in place of the rest. */
bool chart_shows(struct grid *grid, uint32_t row, uint32_t count);

/* A member that holds a number of seconds. */
struct shown show_seconds(const json_t *object, const char *key);

/* A fraction as a percentage, to four figures. */
struct shown show_share(double fraction);
/* "1 key", "1,024 keys". With no noun, the number alone. */
struct shown show_count(uint64_t count, const char *noun);
