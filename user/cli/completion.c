/* Completion for bash, written from the table of commands. */
#include "cli/help.h"

static const char opening[] = "# bash completion for ringlb\n"
			      "_ringlb() {\n"
			      "\tlocal -A options=(\n";

/* Where this offers nothing, bash falls back on file names. */
static const char closing[] =
	"\t)\n"
	"\tlocal current=${COMP_WORDS[COMP_CWORD]} typed='' offers='' name word i\n"
	"\tfor ((i = 1; i < COMP_CWORD; i++)); do\n"
	"\t\tword=${COMP_WORDS[i]}\n"
	"\t\t[[ $word == [-=]* || ${COMP_WORDS[i - 1]} =~ ^(--state-dir|=)$ ]] || typed+=\"$word "
	"\"\n"
	"\tdone\n"
	"\tfor name in \"${!options[@]}\"; do\n"
	"\t\tif [[ $typed == \"$name \"* ]]; then\n"
	"\t\t\t[[ $current != -* ]] || offers=\"${options[$name]} --state-dir --help\"\n"
	"\t\telif [[ $name == \"$typed\"* && ${COMP_WORDS[COMP_CWORD - 1]} != --state-dir ]]; "
	"then\n"
	"\t\t\tword=${name#\"$typed\"}\n"
	"\t\t\toffers+=\" ${word%% *}\"\n"
	"\t\tfi\n"
	"\tdone\n"
	"\t[[ -n $typed || $current != -* ]] || offers='--help --version --state-dir'\n"
	"\tmapfile -t COMPREPLY < <(compgen -W \"$offers\" -- \"$current\" | sort -u)\n"
	"}\n"
	"complete -o default -F _ringlb ringlb\n";

static void print_options(const struct command *command)
{
	printf("\t\t['%s']='%s", command->name, command->reports ? " --json" : "");
	for (const GOptionEntry *option = command->options; option && option->long_name; option++)
		if (!(option->flags & G_OPTION_FLAG_HIDDEN))
			printf(" --%s", option->long_name);
	puts("'");
}

static bool run(char **arguments, GError **error)
{
	g_autoptr(GPtrArray) commands = commands_sorted();

	fputs(opening, stdout);
	for (guint i = 0; i < commands->len; i++)
		print_options(commands->pdata[i]);
	fputs(closing, stdout);
	return true;
}

COMMAND(completion) = {
	.name = "completion",
	.summary = "Print a completion script for bash",
	.details = "Use it in this shell with `source <(ringlb completion)`.",
	.group = GROUP_RUN,
	.run = run,
};
