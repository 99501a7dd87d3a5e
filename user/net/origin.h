/* Finds the route that the kernel would take for a packet that ringlb sends, under VRFs and
 * routing rules. */
#pragma once

#include "net/host.h"
#include "net/route.h"

enum source_kind {
	SOURCE_CHOSEN, /* the host's address that the route prefers */
	SOURCE_FIXED,
	SOURCE_SOCKET, /* ringlb sends no packets of its own, so it looks no route up */
	SOURCE_CLIENT, /* the packet keeps a client's address, which we assume that no rule matches
			*/
};

/* Where packets come from, as far as routing cares. */
struct origin {
	GBytes *vrfs; /* the devices of the VRFs to look in, as ints; 0 is the default VRF */
	enum source_kind kind;
	struct address source;	    /* if it is fixed */
	struct address_filter vips; /* not chosen as the source while there is another address */
};

/* For sorting. It ignores `vips`. */
int origin_compare(const struct origin *a, const struct origin *b);

/* Of the origin's VRFs, the one with the most specific route wins, and of equals the first. */
struct route origin_route(struct mnl_socket *socket, const struct host *host,
			  const struct origin *origin, const struct address *to);
