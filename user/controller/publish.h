/* Makes an intent live: compile, write a root, save, swap. Only the swap changes what packets see,
 * and all that can fail comes before it. */
#pragma once

#include "controller/controller.h"

/* Starts looking for the backends' next hops, and probing those that are new. */
void activate_backends(struct controller *controller, const struct snapshot *snapshot, bool live);

/* Snapshot for that intent, with health as it is now. `draft` may be NULL. */
struct snapshot *prepare(struct controller *controller, const struct intent *intent,
			 const struct snapshot *draft, GError **error);
/* Takes the snapshot. If `next` is given it is saved, and becomes the controller's once it is live.
 */
bool publish(struct controller *controller, struct snapshot *snapshot, struct intent **next,
	     GError **error);

/* What a swap leaves to do, which a command need not wait for. It must follow publish() before the
 * event loop goes on. */
void follow_up(struct controller *controller);
/* Frees what no packet can reach any more. Older kernels make that slow, so it follows the reply.
 */
void tidy_up(struct controller *controller);
