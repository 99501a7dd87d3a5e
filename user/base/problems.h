/* What is wrong with a running balancer. A problem that is added to the controller's list appears
 * in `status`, in the log, and with its fix in the metrics and the example alerts. */
#pragma once

#include "base/error.h"

struct problem {
	const char *kind; /* a word for scripts, such as "nat_ports" */
	const char *fix;  /* a constant too, since it becomes a metric's label */
	char text[];	  /* what is wrong, and then the fix */
};

/* An empty list of struct problem. */
GPtrArray *problems_new();
/* The format says what is wrong. */
void problem_add(GPtrArray *problems, const char *kind, const char *fix, const char *format, ...)
	G_GNUC_PRINTF(4, 5);
void problems_extend(GPtrArray *problems, const GPtrArray *more);

/* The first problem of each kind and fix. The result borrows from `problems`. */
GPtrArray *problems_distinct(const GPtrArray *problems);
/* Logs the kinds that have begun or ended since `before`, which may be nullptr. */
void problems_log(const GPtrArray *before, const GPtrArray *now);
