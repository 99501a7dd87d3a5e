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

static bool print_slots_of_input(GError **error)
{
	g_autoptr(Lines) lines = lines_open("-", nullptr);

	while (!fflush(stdout) && lines_fill(lines, error))
		while (lines_next_key(lines))
			print_slot(lines->text, lines->length, lines->number == 1);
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
