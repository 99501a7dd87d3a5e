/* The table of commands. Dispatch, help, completions and the man page all derive from it. */
#pragma once

#include "base/json.h"

enum { EXIT_DONE, EXIT_FAILED, EXIT_USAGE };

enum command_group { GROUP_RUN, GROUP_CHANGE, GROUP_WATCH, GROUP_RING, GROUP_REDIS, GROUP_COUNT };

struct command {
	const char *name; /* one word or two: "status", "ring stats" */
	/* Such as "CONFIG [POOL]", from which their number is checked. With "...", any will do. */
	const char *arguments;
	const char *summary; /* one line */
	const char *details; /* for --help and the man page */
	enum command_group group;
	bool reports;		     /* takes --json */
	const GOptionEntry *options; /* or nullptr */
	/* The arguments end with nullptr. On false, main() prints the error, if there is one. */
	bool (*run)(char **arguments, GError **error);
};

/* Defines a command, as in `COMMAND(name) = { ... };`. The linker gathers them into the table. */
#define COMMAND(variable)                                                                          \
	static const struct command variable;                                                      \
	static const struct command *const variable##_entry                                        \
		__attribute__((used, section("commands"))) = &(variable);                          \
	static const struct command variable

/* Options that main() parses for every command. */
extern struct common_options {
	const char *state_dir;
	gboolean json;
} common;

/* Like fail(), for a wrong command line. It replaces any error that is set. */
bool fail_usage(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Blames the command line for the error that is set. */
#define as_usage(error) fail_usage(error, "%s", (*(error))->message)
/* Prints to standard error, and returns the exit status. */
int report_error(const GError *error);

/* Adds the members that tell a script of the error, and returns the report. */
json_t *with_failure(json_t *report, const GError *error);
/* Prints the value and a newline, and releases it. */
void print_json(json_t *value);
/* Prints a result as JSON under --json, and otherwise with `print`. False if it is nullptr. */
bool print_result(json_t *result, void (*print)(const json_t *result));
/* printf, with users' text made safe for a terminal, and a newline. */
void say(const char *format, ...) G_GNUC_PRINTF(1, 2);
void say_each(const json_t *lines, const char *prefix);

/* The strings of an array as one text, for the caller to free. */
char *joined(const json_t *list, const char *separator);
