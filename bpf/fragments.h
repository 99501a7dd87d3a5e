/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Only a datagram's first fragment has its ports. They are kept for the others. */
#pragma once

#include "match.h"

#define DATAGRAM_LIFE TICKS(2)

struct datagram_key {
	struct address source, destination;
	__u32 id, ipv6;
};

struct datagram {
	__u32 ports, protocol;
	__u32 backend; /* under `steer: key` */
	__u32 deadline;
	__u32 seen, size; /* in bytes; the size is known once the last fragment has passed */
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 14);
	__type(key, struct datagram_key);
	__type(value, struct datagram);
} datagrams SEC(".maps");

INLINE struct datagram_key datagram_of(const struct packet *packet)
{
	return (struct datagram_key){ packet->flow.source, packet->flow.destination,
				      packet->fragment_id, packet->flow.ipv6 };
}

GLOBAL_FUNC int remember_datagram(const struct packet *packet)
{
	if (!packet)
		return 0;

	struct datagram_key key = datagram_of(packet);
	struct datagram datagram = { packet->flow.ports, packet->flow.protocol, packet->backend,
				     read_clock() + DATAGRAM_LIFE, packet->fragment_size };

	return (int)bpf_map_update_elem(&datagrams, &key, &datagram, BPF_ANY);
}

/* Gives a later fragment its ports, if they are known. A whole datagram is forgotten at once, or
 * the next one with its ID could be taken for it. */
GLOBAL_FUNC int recall_datagram(struct packet *packet)
{
	if (!packet)
		return false;

	struct datagram_key key = datagram_of(packet);
	struct datagram *datagram = bpf_map_lookup_elem(&datagrams, &key);

	if (!datagram || datagram->deadline <= read_clock())
		return false;
	packet->flow.ports = datagram->ports;
	packet->flow.protocol = datagram->protocol;
	packet->backend = datagram->backend;
	if (packet->datagram_size)
		datagram->size = packet->datagram_size;
	if (__sync_add_and_fetch(&datagram->seen, packet->fragment_size) == datagram->size)
		bpf_map_delete_elem(&datagrams, &key);
	return true;
}
