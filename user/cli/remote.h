/* What the commands that talk to the controller share. */
#pragma once

#include "cli/command.h"

/* Asks the instance's controller. Takes the request. */
json_t *ask_controller(json_t *request, GError **error);
/* Retries while the controller restarts, for up to 30 s but not past `deadline`, which is a time of
 * g_get_monotonic_time(). */
json_t *ask_across_restarts(json_t *request, int64_t deadline, GError **error);
/* Like ask_controller(), and sends a config file along. */
json_t *ask_with_config(json_t *request, const char *path, GError **error);

/* Prints what a change did, or its error. Takes the result. Returns the exit status. */
int report_change(json_t *result, const GError *error);
void print_moves(const json_t *result, const char *verb);

/* A line that rewrites itself on a terminal. Elsewhere it is printed when its text changes, at most
 * once a second. It goes to standard error. */
void show_progress(double fraction, const char *format, ...) G_GNUC_PRINTF(2, 3);
void end_progress(void);

/* Follows those pools' timed migrations to their end. Returns the exit status. */
int wait_for_migrations(const json_t *pools);

/* The status report, from the controller or else from the maps and saved state. It needs an
 * `error`. */
json_t *fetch_status(GError **error);
