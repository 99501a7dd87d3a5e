/* The host's links, addresses, routes and neighbours, followed through netlink. */
#pragma once

#include "net/neighbours.h"
#include "net/origin.h"

/* The next hop to one address. */
struct hop {
	enum hop_state state;
	int link;	       /* the route's device */
	int vrf;	       /* the device of the VRF in which it was found, or 0 */
	uint32_t table;	       /* that has the route */
	bool on_link;	       /* no gateway in between */
	struct address via;    /* the neighbour: a gateway, or the address itself */
	struct address source; /* that the host would send from */
	uint8_t mac[6];	       /* the neighbour's; the last known one while it is being confirmed */
	uint32_t mtu;	       /* the least of the link's, the route's and a learned path MTU */
};

struct network;

/* `changed` runs from the event loop after a hop, a link or a host address has changed. Bursts are
 * merged, and events that alter nothing are not reported. With no event base, the result is a
 * snapshot for a command that only looks. */
struct network *network_new(struct event_base *base, void (*changed)(void *), void *user,
			    GError **error);
void network_free(struct network *network);
/* `removed` runs from the event loop, with the same `user`, when an announced route or a tc filter
 * may have been deleted. */
void network_on_removal(struct network *network, void (*removed)(void *));

/* Looks the route up at once, starts resolving its neighbour, and keeps both fresh until released.
 * Holds are counted. The hop is updated in place. */
const struct hop *network_hold(struct network *network, const struct address *address,
			       const struct origin *origin);
/* The hop may be nullptr. */
void network_release(struct network *network, const struct hop *hop);
const struct origin *network_origin(const struct hop *hop);
/* Looks routes up again if they can depend on which addresses are VIPs. */
void network_vips_changed(struct network *network);
/* Why packets cannot take that hop, with the fix. nullptr if they can. */
char *network_explain(const struct network *network, const struct hop *hop);

/* This, and the links and addresses below, are valid until the event loop runs again. */
const struct host *network_host(const struct network *network);
/* nullptr if there is none. */
const struct link *network_link(const struct network *network, int index);
const struct link *network_link_named(const struct network *network, const char *name);

/* Whether any link has the address, in any scope. */
bool network_is_local(const struct network *network, const struct address *address);
