/*
 * Keeps next hops resolved. XDP's packets bypass the kernel's neighbour table, so its entries would
 * go stale, and left to itself it takes most of a minute to notice a new MAC address.
 */
#pragma once

#include <event2/event.h>

#include "net/netlink.h"

enum hop_state {
	HOP_READY,
	HOP_LOCAL,	/* the address is this host's own */
	HOP_UNNEEDED,	/* only sockets send there, and the kernel finds their way */
	HOP_RESOLVING,	/* the neighbour has been asked for the first time */
	HOP_NO_ANSWER,	/* the neighbour does not answer */
	HOP_NO_ROUTE,	/* or the link is down */
	HOP_UNSUITABLE, /* the route leaves by a device that is not Ethernet */
};

struct neighbour {
	struct address address;
	int link;
	enum hop_state state; /* HOP_READY, HOP_RESOLVING or HOP_NO_ANSWER */
	uint8_t mac[6];
	int refusal;  /* the errno with which the kernel last declined to ask for it, or 0 */
	GQueue users; /* the caller's */

	int64_t silent_since; /* when the kernel was first seen without its MAC address, or 0 */
	int64_t due;
	GList turn;
};

struct neighbours;

/* With no event base, the kernel's table is only read. */
struct neighbours *neighbours_new(struct event_base *base, struct mnl_socket *socket,
				  void (*changed)(struct neighbour *, void *), void *user);
void neighbours_free(struct neighbours *neighbours);

/* Adds `user` to the neighbour's users. A neighbour lasts as long as it has any. */
struct neighbour *neighbours_join(struct neighbours *neighbours, int link,
				  const struct address *address, GList *user);
void neighbours_leave(struct neighbours *neighbours, struct neighbour *neighbour, GList *user);

/* Takes RTM_NEWNEIGH and RTM_DELNEIGH. A lost one is made up for at the next refresh. */
void neighbours_hear(struct neighbours *neighbours, const struct nlmsghdr *message);

/* Why the neighbour is not ready, with the fix, for the caller to free. */
char *neighbours_explain(const struct neighbours *neighbours, const struct neighbour *neighbour,
			 bool is_gateway, const char *interface);
