#include "cli/help.h"

extern const struct command *const first_command[] __asm__("__start_commands");
extern const struct command *const past_commands[] __asm__("__stop_commands");

static int by_group_and_name(const void *left, const void *right)
{
	const struct command *a = *(void *const *)left, *b = *(void *const *)right;

	return a->group != b->group ? (int)a->group - (int)b->group : strcmp(a->name, b->name);
}

GPtrArray *commands_sorted(void)
{
	GPtrArray *commands = g_ptr_array_new();

	for (const struct command *const *entry = first_command; entry < past_commands; entry++)
		g_ptr_array_add(commands, (void *)*entry);
	g_ptr_array_sort(commands, by_group_and_name);
	return commands;
}

const char *command_group_title(enum command_group group)
{
	static const char *const titles[GROUP_COUNT] = {
		[GROUP_RUN] = "Run",	      [GROUP_CHANGE] = "Change", [GROUP_WATCH] = "Watch",
		[GROUP_RING] = "Study rings", [GROUP_REDIS] = "Redis",
	};

	return titles[group];
}

int print_commands(FILE *out, const char *prefix)
{
	g_autoptr(GPtrArray) commands = commands_sorted();
	enum command_group group = GROUP_COUNT;
	int count = 0;

	EACH_POINTER(const struct command, command, commands) {
		if (!g_str_has_prefix(command->name, prefix))
			continue;
		if (command->group != group)
			fprintf(out, "%s%s:\n", count ? "\n" : "",
				command_group_title(command->group));
		group = command->group;
		fprintf(out, "  %-16s %s\n", command->name, command->summary);
		count++;
	}
	return count;
}

void print_overview(FILE *out)
{
	fputs("Usage: ringlb COMMAND [ARGUMENT...] [--state-dir DIR]\n"
	      "An XDP load balancer with weighted consistent-hash rings.\n\n",
	      out);
	print_commands(out, "");
	fputs("\nSee `ringlb COMMAND --help` for one command, and `ringlb --version`.\n", out);
}
