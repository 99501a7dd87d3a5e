/* Says what a change does. */
#pragma once

#include "compile/snapshot.h"
#include "control/outcome.h"
#include "state/intent.h"

/* Lists the changes, and sums them up on one line. `old` may be nullptr. */
void describe_changes(const struct config *old, const struct config *new, struct outcome *outcome);
/* The same, for intents that differ only in their DNS answers. */
void describe_answers(const struct intent *old, const struct intent *new, struct outcome *outcome);
/* Lists how going to that config would break open connections. */
void describe_breaks(const struct snapshot *live, const struct config *config,
		     struct outcome *outcome);
/* Works out the exact share of each service's flows that the new snapshot moves. */
void describe_moves(const struct snapshot *live, const struct snapshot *new,
		    struct outcome *outcome);
