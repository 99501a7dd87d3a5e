/* Reads lines as they arrive, without their endings or a byte order mark. Lines may hold any bytes.
 *
 *	while (lines_fill(lines, &error))
 *		while (lines_next(lines))
 *			use(lines->text, lines->length);
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct lines {
	char *text; /* of the current line; the caller may change it. Valid until the next fill. */
	size_t length;
	uint64_t number;
	char *name;

	int descriptor;
	char *buffer;
	size_t room, start, scanned, end;
	bool ended, warned;
};

/* "-" is standard input. */
struct lines *lines_open(const char *path, GError **error);
void lines_close(struct lines *lines);
typedef struct lines Lines;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lines, lines_close)

/* Waits for more input. False at its end, and on an error. */
bool lines_fill(struct lines *lines, GError **error);
/* Steps to the next line that has arrived, if there is one. */
bool lines_next(struct lines *lines);
/* The same, for lines that are keys. The first that looks mistyped gets a warning on standard
 * error. It is still a valid key, and skipping it would shift the answers. */
bool lines_next_key(struct lines *lines);
