/* A line that rewrites itself on standard error, if that is a terminal. */
#pragma once

#include <glib.h>

void show_progress(double fraction, const char *format, ...) G_GNUC_PRINTF(2, 3);
void end_progress();
