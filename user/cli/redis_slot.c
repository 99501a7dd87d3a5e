#include <inttypes.h>
#include <stdio.h>

#include "base/lines.h"
#include "cli/command.h"
#include "redis/key.h"

/* JSON is written as it comes too, so that a long input takes no memory. */
static void print_slot(const char *key, size_t length, bool first)
{
	if (common.json)
		printf("%s%u", first ? "" : ", ", key_slot(key, length));
	else
		printf("%u\n", key_slot(key, length));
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

/* An odd line is still a valid key, and skipping it would shift the answers. So it is answered, and
 * the first such line gets a warning.
 */
static bool print_slots_of_input(GError **error)
{
	g_autoptr(Lines) lines = lines_open("-", nullptr);
	const char *odd = nullptr;

	while (!fflush(stdout) && lines_fill(lines, error))
		while (lines_next(lines)) {
			print_slot(lines->text, lines->length, lines->number == 1);
			if (odd)
				continue;
			odd = oddity(lines->text, lines->length);
			if (odd)
				fprintf(stderr,
					"ringlb: line %" PRIu64
					" %s, and is taken as one key, as it is\n",
					lines->number, odd);
		}
	return !*error;
}

static bool run(char **keys, GError **error)
{
	fputs(common.json ? "[" : "", stdout);
	for (char **key = keys; *key; key++)
		print_slot(*key, strlen(*key), key == keys);
	if (!*keys && !print_slots_of_input(error))
		return false;
	fputs(common.json ? "]\n" : "", stdout);
	return true;
}

COMMAND(redis_slot) = {
	.name = "redis slot",
	.arguments = "[KEY...]",
	.summary = "Print the Redis Cluster slot of each key",
	.details = "With no KEY, each line of standard input is one key, spaces and all. Put --\n"
		   "before a key that starts with a dash.",
	.group = GROUP_REDIS,
	.reports = true,
	.run = run,
};
