/* Numbers and durations as people type them, and text that is safe to show. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* A short string returned by value, so that it can go straight into a printf: show_x(x).text. */
struct shown {
	char text[72];
};

/* For long lists, where printf() would take most of the time. Returns the end of the text. */
char *put_number(char *text, uint64_t number);

/* Like printf. What does not fit is cut off. */
struct shown show(const char *format, ...) G_GNUC_PRINTF(1, 2);

bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *out, GError **error);
/* "25", "0.5" or "25%", as a fraction from 0 to 1. */
bool parse_percent(const char *text, double *fraction, GError **error);
/* "500ms", "1.5s", "15m", "1h30m", "2d" or "0". Any other bare number is refused. */
bool parse_duration(const char *text, int64_t *milliseconds, GError **error);
/* Exact, and in a form that parse_duration() takes. */
struct shown show_duration(int64_t milliseconds);
struct shown show_bytes(uint64_t bytes);

/* A copy of text (length -1: up to its NUL) with control characters and invalid UTF-8 as \xNN. */
char *printable(const char *text, gssize length);

/* How the kernel's maps name services and pools. Never 0. */
uint64_t name_hash(const char *name);
