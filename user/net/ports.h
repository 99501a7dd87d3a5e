/* The ports that the host itself uses, which XDP would take from it. */
#pragma once

#include "base/endpoint.h"

struct host_socket {
	struct endpoint local; /* the address may be 0.0.0.0 or :: */
	uint8_t protocol;      /* IPPROTO_TCP or IPPROTO_UDP */
	bool both_families;    /* bound to :: without IPV6_V6ONLY */
};

struct host_ports {
	uint16_t ephemeral_first, ephemeral_last;
	uint8_t reserved[65536 / 8]; /* a bit a port: never given out as ephemeral */
	GArray *sockets;	     /* struct host_socket, listening or bound, by port */
};

struct host_ports *ports_read(GError **error);
void ports_free(struct host_ports *ports);
typedef struct host_ports host_ports;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(host_ports, ports_free)

/* Refuses the ports from `first` to `last`, on an address of the host's, if a socket has one of
 * them or the host may give one out. */
bool ports_check(const struct host_ports *ports, uint8_t protocol, const struct address *address,
		 uint16_t first, uint16_t last, GError **error);
