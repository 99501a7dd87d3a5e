/* The kernel's own choice of route. Of a multipath route it picks one path for each address. */
#pragma once

#include <linux/rtnetlink.h>

#include "net/host.h"
#include "net/netlink.h"

struct route_query {
	struct address to;
	struct address from; /* none if it is of the other family */
	int vrf;	     /* its device, or 0 */
	bool forwarded; /* ask as for a packet that passes through, and not for the host's own */
};

struct route {
	struct route_query query;
	uint8_t type; /* RTN_UNICAST, RTN_LOCAL and so on; RTN_UNREACHABLE when there is none */
	bool on_link;
	bool tunnelled; /* the route itself wraps packets, as MPLS and SRv6 do */
	int link;
	uint32_t table;
	uint32_t mtu; /* 0: the link's */
	struct address via;
	struct address source;
};

struct route route_lookup(struct mnl_socket *socket, const struct route_query *query);
/* The length of the prefix that the query matches, or -1. */
int route_length(struct mnl_socket *socket, const struct route_query *query);

/* Why XDP cannot send by that route, with the fix. */
char *route_explain(const struct route *route, const struct host *host);

/* The destinations of the route in a message. False if it is not an IP route. */
bool route_prefix(const struct nlmsghdr *message, struct prefix *prefix);

/* Starts a request about the route to one address. */
struct rtmsg *route_request(struct request *request, uint16_t type, uint16_t flags,
			    const struct address *address);
