/* Whole IP packets, to and from the few fields that a probe cares about. */
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/endpoint.h"

/* Every path carries a packet with this much data, even inside a tunnel. */
enum { SEGMENT_BYTES = 512, PACKET_BYTES = SEGMENT_BYTES + 64 };
/* The TCP window, and so the most data in a packet that an offload has merged. */
enum { WINDOW = 32768 };

/* How the other side, or an ICMP error, ends a connection. */
enum ending {
	ENDING_NONE,
	ENDING_CLOSED,
	ENDING_RESET,
	ENDING_REFUSED,
	ENDING_FILTERED,
	ENDING_UNREACHABLE
};

struct segment {
	struct endpoint from, to;
	uint8_t protocol;
	uint8_t flags; /* TH_SYN and the like */
	uint32_t sequence, acknowledged;
	const uint8_t *data;
	size_t size;
	enum ending icmp; /* if set, the rest describes the packet that an ICMP error quotes */
};

enum ending icmp_ending(bool ipv6, uint8_t type, uint8_t code);
/* Returns the packet's size. */
size_t packet_build(const struct segment *segment, uint8_t packet[PACKET_BYTES]);
/* Checksums are not verified, because veth, virtio and loopback hand them over unfinished. The
 * data points into the packet. */
bool packet_parse(const uint8_t *packet, size_t size, struct segment *segment);
