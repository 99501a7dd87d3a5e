/* Health probes that take a service's own forwarding path.
 *
 * The host's TCP stack cannot do that: it would send to a VIP by its own routes, or to itself if it
 * holds the VIP. So the prober writes its own packets, and reads the answers from a packet socket.
 */
#pragma once

#include <event2/event.h>

#include "config/config.h"

/* One way to reach a backend: through a VIP, or at its own address. */
struct probe_path {
	struct endpoint
		to;	  /* the check's port, then if `direct` the backend's, overrides this one */
	uint8_t protocol; /* of a DNS check; the others use TCP */
	bool direct; /* to the backend's address by the host's routes; `to.address` is unused */
	enum forward forward;
	uint16_t gue_port;
};

/* What the backends of one pool are asked. */
struct probe_plan {
	struct health health;	     /* of a definite kind: TCP, HTTP, DNS or Redis */
	const char *user, *password; /* for Redis, or NULL */
	const struct probe_path *paths;
	size_t path_count;
};

enum verdict { VERDICT_PENDING, VERDICT_UP, VERDICT_DOWN };

struct probe_report {
	enum verdict verdict;
	bool silent;		       /* down, and the last probe drew no packet at all */
	char error[200];	       /* of the last probe that failed; empty if none has */
	struct probe_path failed_path; /* of that probe */
	int64_t since;		       /* when the verdict was reached, by g_get_monotonic_time() */
	uint64_t probes, failures;
};

struct probe_source {
	struct address address;
	int vrf; /* the device of the VRF whose routes a direct probe takes, or 0 */
};

/* Hooks run from the event loop alone, never from inside a function declared here. */
struct prober_hooks {
	/* The host address to probe from. False, with the cause, fails the probe. */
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

struct prober;
struct check;

struct prober *prober_new(struct event_base *base, const struct prober_hooks *hooks,
			  GError **error);
/* Stops the checks that remain. */
void prober_free(struct prober *prober);
/* Whether the prober sends from that port, which NAT then leaves alone. */
bool prober_owns_port(const struct prober *prober, uint16_t port);

/* Prepares for answers that arrive in the VRF with that device, and with `local` for those of
 * a backend on this host. Repeating it costs nothing. */
bool prober_enter_vrf(struct prober *prober, int vrf, bool local, GError **error);

/* Sends any IP packet by the host's routes for its source, in that VRF or with 0 in the default. */
bool prober_send(struct prober *prober, int vrf, const void *packet, size_t size, GError **error);

/* A deep copy, counted by reference and shared by the checks that follow it. */
const struct probe_plan *probe_plan_copy(const struct probe_plan *plan);
void probe_plan_unref(const struct probe_plan *plan);
bool probe_plan_equal(const struct probe_plan *a, const struct probe_plan *b);

/* A pending check probes every path straight away: one failure makes it down, and one success on
 * each makes it up. After that, each interval probes the next path, or a failing one again.
 * A check that is down must pass `rise` times, and once on each path. Takes a reference to the
 * plan, which comes from probe_plan_copy(). */
struct check *check_start(struct prober *prober, const struct probe_plan *plan,
			  const struct endpoint *backend, enum verdict verdict, void *target);
/* Keeps the verdict until the new plan's probes change it. */
void check_set_plan(struct check *check, const struct probe_plan *plan);
void check_stop(struct check *check);
const struct probe_report *check_report(const struct check *check);
