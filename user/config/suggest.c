#include "config/suggest.h"

#include "base/error.h"

enum { LONGEST = 40, MOST_LISTED = 12 };

/* Insertions, deletions, changes and swaps of neighbours, whatever the case. */
static size_t distance(const char *a, const char *b)
{
	size_t rows = strlen(a), columns = strlen(b);
	guint8 cost[LONGEST + 1][LONGEST + 1];

	if (rows > LONGEST || columns > LONGEST)
		return LONGEST;
	for (size_t i = 0; i <= rows; i++) {
		for (size_t j = 0; j <= columns; j++) {
			int best = (int)(i + j);

			if (i && j) {
				best = cost[i - 1][j - 1] +
				       (g_ascii_tolower(a[i - 1]) != g_ascii_tolower(b[j - 1]));
				best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
			}
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				best = MIN(best, cost[i - 2][j - 2] + 1);
			cost[i][j] = best;
		}
	}
	return cost[rows][columns];
}

char *suggest(const char *word, const char *const *words, const char *lead_in)
{
	size_t limit = MIN(strlen(word) / 3 + 1, 4);
	const char *closest = nullptr;

	for (size_t i = 0; words[i]; i++) {
		size_t cost = distance(word, words[i]);

		if (cost < limit) {
			limit = cost;
			closest = words[i];
		}
	}
	if (closest)
		return g_strdup_printf("did you mean \"%s\"?", closest);

	GString *list = g_string_new(lead_in);

	for (size_t i = 0; words[i] && i <= MOST_LISTED; i++)
		g_string_append_printf(list, "%s %s", i ? "," : "",
				       i < MOST_LISTED ? words[i] : "...");
	return g_string_free(list, false);
}
