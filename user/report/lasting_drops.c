#include "report/lasting_drops.h"

#include "base/problems.h"

/* Drops are lasting once this many of the last 32 seconds had some, until they pause this long. */
enum { LASTING_SECONDS = 4, QUIET_SECONDS = 10 };

/* Only the drops that the operator can end. Anyone can cause the others, by sending bad packets. */
static const char *const fixes[DROP_COUNT] = {
	[DROP_TTL_EXPIRED] = "look for a routing loop with `ringlb trace --drops`",
	[DROP_MERGED] = "turn off LRO with `ethtool -K INTERFACE lro off`",
	[DROP_NO_BACKEND] = "give the service a healthy backend, or every slot an owner",
	[DROP_NO_NEXT_HOP] = "find the missing route or neighbour with `ringlb doctor`",
	[DROP_TRACKING_FULL] = "raise `tracked_flows`",
	[DROP_BACKENDS_FULL] = "raise `max_connections`, or add backends",
	[DROP_NAT_FULL] = "raise `nat: flows`",
	[DROP_NAT_NO_PORT] = "add addresses to `nat: sources`, or add backends",
	[DROP_NO_HEADROOM] = "set `xdp: generic`, since the driver leaves no room for headers",
	[DROP_SEND_FAILED] = "see whether the outgoing link is full or down",
};

void drop_history_sample(struct drop_history *history, const struct dataplane *dataplane)
{
	for (enum drop_reason reason = DROP_NONE + 1; reason < DROP_COUNT; reason++) {
		uint64_t total = count_drops(dataplane, reason);

		history->seconds[reason] = history->seconds[reason] << 1 |
					   (history->begun && total != history->totals[reason]);
		history->totals[reason] = total;
	}
	history->begun = true;
}

void drop_history_problems(const struct drop_history *history, GPtrArray *problems)
{
	for (enum drop_reason reason = DROP_NONE + 1; reason < DROP_COUNT; reason++) {
		uint32_t seconds = history->seconds[reason];

		if (fixes[reason] && __builtin_popcount(seconds) >= LASTING_SECONDS &&
		    seconds % (1U << QUIET_SECONDS))
			problem_add(problems, drop_names[reason].name, fixes[reason],
				    "packets keep being dropped as %s (%" G_GUINT64_FORMAT
				    " so far)",
				    drop_names[reason].name, history->totals[reason]);
	}
}
