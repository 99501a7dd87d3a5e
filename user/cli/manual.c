/* The man page, written from the table of commands. */
#include "cli/help.h"

static const char opening[] =
	".TH RINGLB 8 \"\" \"ringlb " RINGLB_VERSION "\" \"System Administration\"\n"
	".nh\n"
	".ad l\n"
	".SH NAME\n"
	"ringlb \\- XDP load balancer with weighted consistent-hash rings\n"
	".SH SYNOPSIS\n"
	".B ringlb\n"
	".IR \"COMMAND \" [ ARGUMENT \"...] [\" OPTION ...]\n"
	".SH DESCRIPTION\n"
	"A controller compiles each weighted pool of backends into a ring, and an XDP program\n"
	"steers TCP and UDP packets by it. Forwarding goes on while no controller runs, until\n"
	".BR \"ringlb detach\" .\n"
	".SH OPTIONS\n"
	".TP\n"
	".BI \\-\\-state\\-dir \" DIR\"\n"
	"The instance's folder. Instances with their own folders and interfaces coexist.\n"
	".TP\n"
	".B \\-\\-json\n"
	"Report in JSON, for the commands that show it below.\n"
	".TP\n"
	".BR \\-\\-help \", \" \\-\\-version\n"
	"Describe a command, or print the version.\n"
	".SH COMMANDS\n";

static const char closing[] =
	".SH ENVIRONMENT\n"
	".TP\n"
	".B RINGLB_STATE_DIR\n"
	"The default for\n"
	".BR \\-\\-state\\-dir .\n"
	".SH FILES\n"
	".TP\n"
	".I /etc/ringlb/ringlb.yaml\n"
	"The config that ringlb.service runs. A commented example is installed as\n"
	".IR share/doc/ringlb/examples/ringlb.yaml .\n"
	".TP\n"
	".I /var/lib/ringlb\n"
	"The default instance's saved state, control socket and BPF maps.\n"
	".SH EXIT STATUS\n"
	"0 when done, 1 on failure, 2 for wrong usage.\n"
	".SH SEE ALSO\n"
	".BR ip\\-link (8),\n"
	".BR bpftool (8),\n"
	".BR xdp\\-loader (8)\n";

/* Prints one line that roff takes for text, whatever it holds. */
static void print_text(const char *text)
{
	fputs("\\&", stdout);
	for (const char *at = text; *at; at = g_utf8_next_char(at)) {
		gunichar letter = g_utf8_get_char(at);

		if (letter == '-')
			fputs("\\-", stdout);
		else if (letter == '\\')
			fputs("\\e", stdout);
		else if (letter == '`' || letter == '\'')
			fputs(letter == '`' ? "\\(ga" : "\\(aq", stdout);
		else if (letter > 0x7f)
			printf("\\[u%04X]", letter);
		else
			putchar((int)letter);
	}
	putchar('\n');
}

/* Indented lines are examples or tables, and keep their shape. */
static void print_details(const char *details)
{
	g_autofree char *trimmed = g_strchomp(g_strdup(details));
	g_auto(GStrv) lines = g_strsplit(trimmed, "\n", -1);

	puts(".IP");
	for (char **line = lines; *line; line++) {
		if (**line == ' ')
			puts(".nf");
		if (**line)
			print_text(*line);
		else
			puts(".IP");
		if (**line == ' ')
			puts(".fi");
	}
}

static void print_options(const GOptionEntry *options)
{
	puts(".RS");
	for (const GOptionEntry *option = options; option->long_name; option++) {
		if (option->flags & G_OPTION_FLAG_HIDDEN)
			continue;
		g_autofree char *flag = g_strconcat("--", option->long_name, nullptr);
		g_autofree char *usage = g_strjoin(" ", flag, option->arg_description, nullptr);

		puts(".TP\n.B");
		print_text(usage);
		print_text(option->description);
	}
	puts(".RE");
}

static void print_command(const struct command *command)
{
	g_autofree char *usage =
		g_strjoin(" ", "ringlb", command->name, command->arguments, nullptr);
	g_autofree char *heading = g_strconcat(usage, command->reports ? " [--json]" : "", nullptr);
	g_autofree char *summary = g_strconcat(command->summary, ".", nullptr);

	puts(".TP\n.B");
	print_text(heading);
	print_text(summary);
	if (command->details)
		print_details(command->details);
	if (command->options)
		print_options(command->options);
}

static bool run(char **arguments, GError **error)
{
	g_autoptr(GPtrArray) commands = commands_sorted();
	enum command_group group = GROUP_COUNT;

	fputs(opening, stdout);
	EACH_POINTER(const struct command, command, commands) {
		if (command->group != group)
			printf(".SS %s\n", command_group_title(command->group));
		group = command->group;
		print_command(command);
	}
	fputs(closing, stdout);
	return true;
}

COMMAND(manual) = {
	.name = "manual",
	.summary = "Print the man page",
	.details = "Read it with `ringlb manual | man -l -`.",
	.group = GROUP_RUN,
	.run = run,
};
