/* Finds the address at which to connect to each node of a cluster.
 *
 * A node may have several candidates: the addresses of the hostname that it sends clients to, and
 * those of the host that the cluster lists. The first at which that very node answers is taken, and
 * is kept for as long as it answers and is a candidate. */
#pragma once

#include "redis/contact.h"
#include "redis/resolver.h"
#include "redis/seed.h"

struct locator {
	struct census *census;
	struct contacts *contacts;
	struct resolver *resolver;
	bool uses_hostnames;
};

/* Brings the member's address, `answering` and `reach` up to date, and dials untried candidates.
 * With `ask`, it also asks the others for their view. Returns false while a lookup or a first
 * answer is awaited. The error is set if the member has no candidate. */
bool locate(struct locator *locator, struct member *member, bool ask, GError **error);
/* Asks at each of a seed's addresses. The result and the error are as above. */
bool locate_seed(struct locator *locator, const struct seed *seed, GError **error);
