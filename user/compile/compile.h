/* From an intent to snapshot: place, splice, fail over, and carry each listener's past along. */
#pragma once

#include "controller/controller.h"

enum compile_depth {
	COMPILE_BASE_RINGS, /* just the base rings, which makes their backends */
	COMPILE_PLAN,	    /* also the rings, in transitions with no past */
	COMPILE_LIVE,
};

/* Changes nothing that is live. `draft`, which may be NULL, lends its base rings too. */
struct snapshot *compile(struct controller *controller, const struct intent *intent,
			 enum compile_depth depth, const struct snapshot *draft, GError **error);
