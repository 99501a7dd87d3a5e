#include "cli/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "base/text.h"

enum { BAR_WIDTH = 24 };

static char *last_progress;

void show_progress(double fraction, const char *format, ...)
{
	g_autofree char *line = FORMATTED(format);
	g_autofree char *text = printable(line, -1);
	int done = (int)(CLAMP(fraction, 0, 1) * BAR_WIDTH);

	if (!isatty(STDERR_FILENO) || !g_strcmp0(text, last_progress))
		return;
	fflush(stdout);
	fprintf(stderr, "\r\033[K\033[?7l[%.*s%*s] %s\033[?7h", done, "########################",
		BAR_WIDTH - done, "", text);
	g_free(last_progress);
	last_progress = g_steal_pointer(&text);
}

void end_progress()
{
	if (last_progress)
		fputs("\r\033[K", stderr);
	g_clear_pointer(&last_progress, g_free);
}
