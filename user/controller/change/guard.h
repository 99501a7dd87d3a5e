/* Runs a migration's --guard command, in a process group of its own. */
#pragma once

#include "state/intent.h"

struct guard {
	GPid pid;
	int output;
	int64_t started; /* by g_get_monotonic_time() */
};

struct guard *guard_start(const struct migration *migration, const char *state_dir, GError **error);
/* Returns whether it has ended or has had its time, and sets *failure if it did not pass. */
bool guard_ended(struct guard *guard, char **failure);
/* Kills it if it still runs. */
void guard_free(void *guard);
