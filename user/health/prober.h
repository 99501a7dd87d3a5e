/* The scheduler of health checks: when each backend is probed, and what the results add up to.
 * Below it are one probe (probe.h), the checks (checks.c) and the transports (socket.c, raw.c,
 * command.c). */
#pragma once

#include <event2/event.h>

#include "health/hooks.h"

enum verdict { VERDICT_PENDING, VERDICT_UP, VERDICT_DOWN };

struct probe_report {
	enum verdict verdict;
	bool silent;		       /* down, and the last probe drew no packet at all */
	char error[200];	       /* of the last probe that failed; empty if none has */
	struct probe_path failed_path; /* of that probe */
	int64_t since;		       /* when the verdict was reached, by g_get_monotonic_time() */
	uint64_t probes, failures;
};

struct prober;
struct check;

/* Raises the process's limit on open files as far as it may. */
struct prober *prober_new(struct event_base *base, const struct prober_hooks *hooks,
			  GError **error);
/* Stops the checks that remain. */
void prober_free(struct prober *prober);
/* Whether raw probes send from that port, which NAT then leaves alone. */
bool prober_owns_port(const struct prober *prober, uint16_t port);
/* Whether to go on waiting for pending checks that take `needed` each, and were started `waited`
 * ago. Both are milliseconds. */
bool prober_is_worth_waiting(const struct prober *prober, int64_t waited, int64_t needed);
/* Sends any IP packet by the host's routes for its source, in that VRF or with 0 in the default. */
bool prober_send(struct prober *prober, int vrf, const void *packet, size_t size, GError **error);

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
