#include "base/log.h"

#include <stdio.h>
#include <time.h>

#include "base/text.h"

void log_line(const char *level, const char *format, ...)
{
	time_t now = time(nullptr);
	char stamp[32];
	struct tm utc;

	g_autofree char *message = FORMATTED(format);
	g_autofree char *line = printable(message, -1);

	strftime(stamp, sizeof(stamp), "%FT%TZ", gmtime_r(&now, &utc));
	fprintf(stderr, "%s %s: %s\n", stamp, level, line);
}
