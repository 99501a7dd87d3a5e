/* What a root needs so that packets can keep UDP flows and clients on their backends, and can tell
 * when those have to leave. See bpf/members.h and include/activity.h. */
#pragma once

#include "compile/snapshot.h"
#include "dataplane/store.h"

/* Before the store's layout. */
void remembering_want(struct store *store, const struct listener_state *listener);
/* After it: sets the rule's `remembers`, `members` and `selection`. */
void remembering_fill(const struct store *store, const struct listener_state *listener,
		      struct rule *rule);
/* Sets BACKEND_UDP_CLOSED and BACKEND_STANDS_BY. */
void remembering_mark_backends(const struct snapshot *snapshot, struct root *root);
