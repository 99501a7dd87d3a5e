/* The sockets and local ports that raw probes share. Each is opened when it is first needed. */
#pragma once

#include <event2/event.h>

#include "health/packet.h"

/* So many probes can be open to one backend at once. Each port takes two descriptors. */
enum { WIRE_PORTS = 128 };

struct wire;

typedef void wire_receiver(const struct segment *segment, void *user);

struct wire *wire_new(struct event_base *base, wire_receiver *receive, void *user);
void wire_free(struct wire *wire);
/* Holds the ports in that VRF, where the host would otherwise reset the probes, and reads what
 * arrives for them. With `local`, also what this host sends itself. Repeating it costs nothing. */
bool wire_listen(struct wire *wire, int vrf, bool local, GError **error);
uint16_t wire_port(const struct wire *wire, unsigned index);
bool wire_owns_port(const struct wire *wire, uint16_t port);
/* Sends an IP packet by the host's routes for its source. `vrf` is a device, or 0. */
bool wire_send(struct wire *wire, int vrf, const void *packet, size_t size, GError **error);
