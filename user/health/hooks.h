/* What the prober needs from its owner. */
#pragma once

#include "health/plan.h"

struct probe_source {
	struct address address;
	bool raw;	/* a kernel socket would not take the traffic's path */
	bool local;	/* the backend is on this host */
	int vrf;	/* the device of the VRF whose routes lead to the backend, or 0 */
	int answer_vrf; /* and that of the VRF where its answers arrive */
};

/* Hooks run from the event loop. Only `send` also runs from inside a function of prober.h, to reset
 * a probe that check_stop() or check_set_plan() ends. */
struct prober_hooks {
	/* Where to probe from. False, with the cause, fails the probe. */
	bool (*source)(void *target, const struct probe_path *path, struct probe_source *source,
		       GError **error);
	/* Sends an IP packet of a path that is not direct to the backend, as XDP would.
	 * After false the packet is sent again until the timeout, and the cause is then reported.
	 */
	bool (*send)(void *target, const struct probe_path *path, const void *packet, size_t size,
		     GError **error);
	/* The verdict, or `silent`, changed. Must not add or remove a check. */
	void (*changed)(void *target);
};
