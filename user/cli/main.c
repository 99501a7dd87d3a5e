#include <locale.h>
#include <stdio_ext.h>
#include <stdlib.h>

#include <unistd.h>

#include "cli/help.h"
#include "state/saved.h"

/* The common options may stand before and between the words that name a command. */
static char **skip_common_options(char **words)
{
	while (*words && (g_str_has_prefix(*words, "--state-dir") || !strcmp(*words, "--json")))
		words += !strcmp(*words, "--state-dir") && words[1] ? 2 : 1;
	return words;
}

static const struct command *find_command(const char *first, const char *second)
{
	g_autoptr(GPtrArray) commands = commands_sorted();
	g_autofree char *two = g_strjoin(" ", first, second, nullptr);

	EACH_POINTER(const struct command, command, commands)
		if (!strcmp(command->name, strchr(command->name, ' ') ? two : first))
			return command;
	return nullptr;
}

static bool asks_for_help(const char *word)
{
	return word && (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help"));
}

static bool no_such_command(char **words, GError **error)
{
	g_autofree char *family = g_strconcat(words[0], " ", nullptr);
	bool help = asks_for_help(words[1]);

	if (!print_commands(help ? stdout : stderr, family))
		return fail_usage(error, "\"%s\" is not a command", words[0]);
	return help || fail_usage(error, "`%s` takes one of the commands above", words[0]);
}

static bool takes(const struct command *command, guint count)
{
	g_auto(GStrv) words = g_strsplit(command->arguments ? command->arguments : "", " ", -1);
	guint required = 0;

	for (char **word = words; *word; word++) {
		if (strstr(*word, "..."))
			return true;
		required += **word != '[';
	}
	return count >= required && count <= g_strv_length(words);
}

/* An ordinary user can run a controller that only publishes. One who never has is more likely
 * asking about the system's, and is told to be root. */
static char *default_state_dir(const struct command *command)
{
	static char system_wide[] = "/var/lib/ringlb";

	if (!geteuid() || !access(system_wide, W_OK))
		return system_wide;

	g_autofree char *own = g_build_filename(g_get_user_state_dir(), "ringlb", nullptr);

	return !strcmp(command->name, "run") || saved_exists(own) ? g_steal_pointer(&own)
								  : system_wide;
}

static bool run_command(const struct command *command, char **words, GError **error)
{
	g_autofree char *name = g_strconcat("ringlb ", command->name, nullptr);
	g_autoptr(GOptionContext) context = g_option_context_new(command->arguments);
	g_auto(GStrv) arguments = nullptr;
	const GOptionEntry options[] = {
		{ "json", 0, 0, G_OPTION_ARG_NONE, &common.json, "Report in JSON", nullptr },
		{ "state-dir", 0, 0, G_OPTION_ARG_FILENAME, &common.state_dir,
		  "The instance's folder (default: $RINGLB_STATE_DIR, or /var/lib/ringlb)", "DIR" },
		{ G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &arguments, nullptr,
		  nullptr },
		{ 0 },
	};

	g_set_prgname(name);
	g_option_context_set_summary(context, command->summary);
	g_option_context_set_description(context, command->details);
	if (command->options)
		g_option_context_add_main_entries(context, command->options, nullptr);
	g_option_context_add_main_entries(context, options + !command->reports, nullptr);

	bool parsed = g_option_context_parse_strv(context, &words, error);

	g_strfreev(words);
	/* The value of an unknown option is left out, as it may be a password. */
	if (!parsed && (*error)->code == G_OPTION_ERROR_UNKNOWN_OPTION)
		(*error)->message[strcspn((*error)->message, "=")] = '\0';
	if (!parsed)
		return as_usage(error);
	if (!arguments)
		arguments = g_new0(char *, 1);
	if (!takes(command, g_strv_length(arguments)))
		return fail_usage(error, "usage: %s %s", name,
				  command->arguments ? command->arguments : "");
	if (!common.state_dir)
		common.state_dir = getenv("RINGLB_STATE_DIR");
	if (!common.state_dir || !*common.state_dir)
		common.state_dir = default_state_dir(command);
	return command->run(arguments, error);
}

/* Every user can read a process's arguments, and a guard command may hold a token. */
static void blank_out_guard(char **argv)
{
	for (char **word = argv; *word; word++) {
		char *guard = g_str_has_prefix(*word, "--guard=") ? *word + strlen("--guard=")
			      : !strcmp(*word, "--guard")	  ? word[1]
								  : nullptr;

		if (guard)
			memset(guard, 'x', strlen(guard));
	}
}

static int status_of(bool done, GError **error)
{
	if (done || !*error)
		return done ? EXIT_DONE : EXIT_FAILED;
	/* A stream gets its buffer with its first output. A second object would spoil a report. */
	if (common.json && !__fbufsize(stdout))
		print_json(with_failure(json_object(), *error));
	return report_error(*error);
}

static int dispatch(char **argv)
{
	char **words = skip_common_options(argv + 1);

	if (!words[0] || asks_for_help(words[0])) {
		print_overview(words[0] ? stdout : stderr);
		return words[0] ? EXIT_DONE : EXIT_USAGE;
	}
	if (!strcmp(words[0], "--version")) {
		puts("ringlb " RINGLB_VERSION);
		return EXIT_DONE;
	}

	char **second = skip_common_options(words + 1);
	const struct command *command = find_command(*words, *second);
	g_autoptr(GStrvBuilder) rest = g_strv_builder_new();
	g_autoptr(GError) error = nullptr;

	if (!command)
		return status_of(no_such_command(words, &error), &error);
	for (char **word = argv; *word; word++)
		if (word != words && (word != second || !strchr(command->name, ' ')))
			g_strv_builder_add(rest, *word);
	blank_out_guard(argv);
	return status_of(run_command(command, g_strv_builder_end(rest), &error), &error);
}

int main(int argc, char **argv)
{
	setlocale(LC_CTYPE, "C.UTF-8");
	g_set_prgname("ringlb");

	int status = dispatch(argv);

	if (fflush(stdout) || ferror(stdout)) {
		perror("ringlb: cannot write the output");
		return EXIT_FAILED;
	}
	return status;
}
