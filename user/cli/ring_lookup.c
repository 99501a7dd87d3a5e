#include <stdio.h>

#include "base/lines.h"
#include "cli/command.h"
#include "cli/ring_source.h"
#include "redis/key.h"
#include "ring/pack.h"

enum { BATCH = 1024 };

static uint32_t position_of(const struct ring_source *source, const struct lines *line)
{
	return source->slots ? key_slot(line->text, line->length) << RING_SLOT_SHIFT
			     : ring_position(source->pool->ring, line->text, line->length);
}

/* Answers the lines that have arrived, before waiting for more. */
static void answer(const struct ring_source *source, const struct search_array *packed,
		   struct lines *lines)
{
	uint32_t batch[BATCH];
	size_t count;

	do {
		for (count = 0; count < BATCH && lines_next_key(lines); count++)
			batch[count] = position_of(source, lines);
		search_array_find_many(packed, batch, count);
		for (size_t i = 0; i < count; i++) {
			fputs_unlocked(source->members->backends[batch[i]]->address, stdout);
			putchar_unlocked('\n');
		}
	} while (count == BATCH);
}

static bool run(char **arguments, GError **error)
{
	g_auto(RingSource) source = { 0 };

	if (!strcmp(arguments[0], "-"))
		return fail_usage(error,
				  "the keys are on standard input, so CONFIG must be a file");
	if (!ring_source_place(&source, arguments[0], arguments[1], error))
		return false;

	g_autofree struct search_array *packed =
		ring_pack(source.ring, source.members->count) ?: fail_placing(error);
	g_autoptr(Lines) lines = lines_open("-", nullptr);

	g_clear_pointer(&source.ring, g_free);
	while (packed && !fflush(stdout) && lines_fill(lines, error))
		answer(&source, packed, lines);
	return !*error;
}

COMMAND(ring_lookup) = {
	.name = "ring lookup",
	.arguments = "CONFIG POOL",
	.summary = "Print the backend of each key on standard input",
	.details =
		"Takes one key or URL a line, and answers each as it arrives with the backend's\n"
		"address as the config writes it. A ketama ring answers as nginx's\n"
		"`hash ... consistent` does. For a flow, use `ringlb which`.",
	.group = GROUP_RING,
	.options = (const GOptionEntry[]){ REQUIRE_OPTION, SLOTS_OPTION, { 0 } },
	.run = run,
};
