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

/* Waits for what a change has set going. */
typedef bool change_waiter(const json_t *result, GError **error);
/* Follows the timed migrations that the result names to their end. */
change_waiter wait_for_migrations;

/* Prints what a change did. Takes the result, and fails if there is none, or if `wait` is given and
 * fails. Under --json it prints one object, after the wait. */
bool report_change(json_t *result, change_waiter *wait, GError **error);
void print_moves(const json_t *result, const char *verb);

/* The status report, from the controller or else from the maps and saved state. It needs an
 * `error`. */
json_t *fetch_status(GError **error);
