/* What the doctor finds: a JSON array, whose members docs/operations.md describes. */
#pragma once

#include "base/json.h"

enum level { LEVEL_OK, LEVEL_WARNING, LEVEL_FAULT };

/* Each returns the new finding, which the array owns. */
json_t *find(json_t *findings, enum level level, const char *check, const char *format, ...)
	G_GNUC_PRINTF(4, 5);
/* From a message of the form "cause; fix", whose fix may quote a command. */
json_t *find_refusal(json_t *findings, enum level level, const char *check, const char *message);

void set_fix(json_t *finding, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* A line for a shell. `host` is where to run it, or nullptr for here. */
void set_command(json_t *finding, const char *host, const char *format, ...) G_GNUC_PRINTF(3, 4);

size_t count_findings(const json_t *findings, enum level level);
/* The text as one word of a shell command, quoted only if need be. */
char *shell_word(const char *text);
