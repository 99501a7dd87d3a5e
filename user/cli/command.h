/* The table of commands. Dispatch, help, completions and the man page all derive from it. */
#pragma once

#include "base/json.h"

enum { EXIT_DONE, EXIT_FAILED, EXIT_USAGE };

enum command_group { GROUP_RUN, GROUP_CHANGE, GROUP_WATCH, GROUP_RING, GROUP_REDIS, GROUP_COUNT };

enum { ANY_NUMBER = G_MAXINT };

struct command {
	const char *name;      /* one word or two: "status", "ring stats" */
	const char *arguments; /* "CONFIG POOL" */
	const char *summary;   /* one line */
	const char *details;   /* for --help and the man page */
	enum command_group group;
	int least, most;	     /* how many arguments */
	bool reports;		     /* takes --json */
	const GOptionEntry *options; /* or NULL */
	/* Takes the arguments, ended by NULL, and returns the exit status. */
	int (*run)(char **arguments);
};

/* Enters a `struct command` in the table, which the linker gathers. */
#define COMMAND(variable)                                                                          \
	static const struct command *const variable##_entry                                        \
		__attribute__((used, section("commands"))) = &(variable)

/* Options that main() parses for every command. */
extern struct common_options {
	const char *state_dir;
	gboolean json;
} common;

/* Each prints to standard error and returns the exit status to go with it. */
int report_error(const GError *error);
int report_usage(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Prints the value and a newline, and releases it. */
void print_json(json_t *value);
/* printf, with users' text made safe for a terminal, and a newline. */
void say(const char *format, ...) G_GNUC_PRINTF(1, 2);
void say_each(const json_t *lines, const char *prefix);

/* The strings of an array as one text, for the caller to free. */
char *joined(const json_t *list, const char *separator);
