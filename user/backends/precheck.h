/* Probes, before a change is made, the backends whose last verdict it would make worthless:
 *
 * - those that it reaches in a new way: by another `forward`, or at another VIP or port
 * - those of a pool whose check it changes
 * - those that it gives traffic again, since they may have been stopped a moment ago
 */
#pragma once

#include "backends/backends.h"

struct precheck_options {
	const struct intent *intent; /* of the staged snapshot */
	struct backend_state *named; /* that a command gives traffic, or nullptr */
	bool enables;		     /* the command ends its drain, so it must pass */
	bool force;		     /* nothing is refused */
};

/* The staged snapshot and the intent must outlast it. */
struct precheck *precheck_start(const struct backends *backends,
				const struct precheck_options *options);

/* These take nullptr. `waited` is in milliseconds. */
bool precheck_is_over(const struct precheck *precheck, int64_t waited);
bool precheck_passed(const struct precheck *precheck, GError **error);
/* Gives backends the fresh verdicts, and the checks that found them. A second call undoes that. */
void precheck_switch(struct precheck *precheck);
bool precheck_rejudges(const struct precheck *precheck, const struct backend_state *backend);
void precheck_free(struct precheck *precheck);
