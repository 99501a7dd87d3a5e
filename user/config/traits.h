/* What each `forward` and `steer` mode is like. Code asks these tables, and names a mode only where
 * it does that one mode's own work. */
#pragma once

#include <stdint.h>

#include "modes.h"

enum { SERVES_TCP = 1, SERVES_UDP = 2 };

struct forward_mode {
	/* Every flow has a NAT entry, and replies pass through the balancer. In the other modes
	 * backends hold the VIP and reply directly, and only flows on moving arcs are tracked. */
	bool translates;
	bool keeps_client; /* translates only the destination, so backends must route replies here
			    */
	bool tunnels;
	bool needs_link;     /* backends must be on the balancer's link */
	bool has_second_hop; /* a TCP packet names another backend that may have its connection */
	uint8_t added_bytes; /* the most that it puts between a tunnel's two IP headers */
};

enum ring_layout {
	LAYOUT_POINTS, /* the pool's backends, as its `ring` and `points` place them */
	LAYOUT_SLOTS,  /* a table of the 16,384 Redis slots */
	LAYOUT_NODES,  /* a cluster's nodes, as a ring of equals; each has a port of its own too */
};

struct steer_mode {
	enum ring_layout layout;
	uint32_t protocols; /* that it can serve; the default is TCP if that is among them */
	/* The position is a hash of the packet's addresses, which XDP's fast path computes. */
	bool hashes_headers;
	bool hashes_ports;  /* so one client's flows go to different backends */
	bool keeps_clients; /* an active client's new flows stay on its backend through changes */
	bool reads_connection_id; /* QUIC's; the hash is for packets whose ID names no backend */
	bool by_load; /* it counts connections, which needs NAT; the hash only breaks ties */
	/* It is for a cache's protocol, and needs `nat` and `allow`. */
	bool for_caches;
	bool for_redis;	    /* it can follow a Redis Cluster, and samples requests */
	bool port_per_slot; /* `listen` names the first of 16,384 ports */
};

extern const struct forward_mode forward_modes[];
extern const struct steer_mode steer_modes[];

/* Whether changes make arcs move. NAT's entries keep its flows, so it needs that only for clients.
 */
static inline bool tracks_motion(enum forward forward, enum steer steer)
{
	return !forward_modes[forward].translates || steer_modes[steer].keeps_clients;
}

/* As a config spells them, by mode, and then nullptr. */
extern const char *const forward_names[], *const steer_names[];
