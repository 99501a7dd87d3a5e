#include "base/lines.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum { FIRST_ROOM = 1 << 16, LONGEST_LINE = 64 << 20 };

struct lines *lines_open(const char *path, GError **error)
{
	bool piped = !strcmp(path, "-");
	int descriptor = piped ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);

	if (descriptor < 0)
		return fail_null(error, "cannot open %s: %m", path);
	struct lines *lines =
		NEW(struct lines, .name = g_strdup(piped ? "standard input" : path),
		    .descriptor = descriptor, .buffer = g_malloc(FIRST_ROOM), .room = FIRST_ROOM);

	return lines;
}

void lines_close(struct lines *lines)
{
	if (lines->descriptor != STDIN_FILENO)
		close(lines->descriptor);
	g_free(lines->buffer);
	g_free(lines->name);
	g_free(lines);
}

static bool starts_with(const char *text, size_t length, const char *mark)
{
	return length >= strlen(mark) && !memcmp(text, mark, strlen(mark));
}

/* Moves the unfinished line to the front, and doubles the buffer if that line fills it. */
static bool make_room(struct lines *lines, GError **error)
{
	if (lines->start)
		memmove(lines->buffer, lines->buffer + lines->start, lines->end - lines->start);
	lines->end -= lines->start;
	lines->scanned -= lines->start;
	lines->start = 0;
	if (lines->end < lines->room)
		return true;
	if (lines->room >= LONGEST_LINE)
		return fail(error, "%s:%" PRIu64 ": the line is over %d MiB; split it", lines->name,
			    lines->number + 1, LONGEST_LINE >> 20);
	lines->room *= 2;
	lines->buffer = g_realloc(lines->buffer, lines->room);
	return true;
}

bool lines_fill(struct lines *lines, GError **error)
{
	if (lines->ended || !make_room(lines, error))
		return false;

	ssize_t got = TEMP_FAILURE_RETRY(
		read(lines->descriptor, lines->buffer + lines->end, lines->room - lines->end));

	if (got < 0)
		return fail(error, "cannot read %s: %m", lines->name);
	lines->end += got;
	lines->ended = !got;
	if (!lines->number && (starts_with(lines->buffer, lines->end, "\xff\xfe") ||
			       starts_with(lines->buffer, lines->end, "\xfe\xff")))
		return fail(error, "%s is in UTF-16; save it as UTF-8", lines->name);
	return true;
}

bool lines_next(struct lines *lines)
{
	char *newline = memchr(lines->buffer + lines->scanned, '\n', lines->end - lines->scanned);
	size_t stop = newline ? (size_t)(newline - lines->buffer) : lines->end;

	lines->scanned = stop + !!newline;
	if (!newline && (!lines->ended || lines->start == stop))
		return false;
	lines->text = lines->buffer + lines->start;
	lines->length = stop - lines->start;
	lines->start = lines->scanned;
	if (!lines->number++ && starts_with(lines->text, lines->length, "\xef\xbb\xbf")) {
		lines->text += 3;
		lines->length -= 3;
	}
	lines->length -= lines->length && lines->text[lines->length - 1] == '\r';
	return true;
}

/* Describes what looks like a formatting slip rather than part of the key, or returns nullptr. */
static const char *oddity(const char *key, size_t length)
{
	if (!length)
		return "is empty";
	if (memchr(key, '\r', length))
		return "holds a carriage return";
	if (g_ascii_isspace(key[0]) || g_ascii_isspace(key[length - 1]))
		return "starts or ends with a space";
	return nullptr;
}

bool lines_next_key(struct lines *lines)
{
	if (!lines_next(lines))
		return false;

	const char *odd = lines->warned ? nullptr : oddity(lines->text, lines->length);

	if (odd)
		fprintf(stderr,
			"ringlb: line %" G_GUINT64_FORMAT
			" %s, and is taken as one key, as it is\n",
			lines->number, odd);
	lines->warned |= odd != nullptr;
	return true;
}
