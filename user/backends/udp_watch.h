/* Notices UDP servers that have stopped, whatever their pool's check. Their "port unreachable" goes
 * to senders that ignore it, so a backend that gets UDP traffic is sent an empty datagram too. */
#pragma once

#include "backends/backends.h"

/* Starts and stops the probes. To be called every second. */
void udp_watch(struct backends *backends);
/* NAT has seen the backend refuse a datagram that a client sent to `port`. Its port counts as
 * closed until probes find it open. */
void backend_udp_refused(struct backend_state *backend, uint16_t port);
