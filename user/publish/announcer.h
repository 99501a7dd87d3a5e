/* Tells the routing daemon which VIPs this balancer can serve, through the `announce` table. */
#pragma once

#include "compile/snapshot.h"

struct announcer {
	uint32_t table; /* that has our routes, or 0 */
	uint64_t hash;	/* of what it was last given */
};

/* `vips` is from snapshot_vips(). Table 0 announces nothing. After a failure, the next call tries
 * again. */
void announce(struct announcer *announcer, uint32_t table, const GArray *vips);
