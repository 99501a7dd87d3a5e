/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* `steer: quic`: from a packet's connection ID to the backend whose server ID is in it. Headers are
 * read as RFC 8999 lays them out for every version. A packet that names no backend goes by its
 * flow.
 */
#pragma once

#include "pick.h"

enum { QUIC_LONG_HEADER = 0x80 };
/* Where the destination connection ID is. A long header has its length just before it. */
enum { SHORT_HEADER_ID = 1, LONG_HEADER_ID = 6 };
enum quic_type { QUIC_INITIAL, QUIC_ZERO_RTT, QUIC_HANDSHAKE, QUIC_RETRY, QUIC_UNKNOWN };

#define QUIC_VERSION_2 0x6b3343cf

INLINE bool is_long_header(const struct quic_head *head)
{
	return head->bytes[0] & QUIC_LONG_HEADER;
}

/* Version 2 numbers the types one higher than version 1 (RFC 9369, 3.2). */
INLINE enum quic_type long_header_type(const struct quic_head *head)
{
	__u32 version = bpf_ntohl(*(const __be32 *)&head->bytes[1]), type = head->bytes[0] >> 4;

	if (version == QUIC_VERSION_2)
		return (type - 1) & 3;
	return version == 1 ? type & 3 : QUIC_UNKNOWN;
}

/* Sets the head's size from the packet's. Returns how much there is to copy, UDP header and all. */
INLINE __u64 measure_head(const struct packet *packet, struct quic_head *head)
{
	const __u64 most = sizeof(head->udp) + sizeof(head->bytes);
	__u64 size = packet_end(packet) - packet->l4;

	opaque(size);
	if (size > most)
		size = most;
	if (size < sizeof(head->udp))
		size = sizeof(head->udp);
	head->size = size - sizeof(head->udp);
	return size;
}

/* A copy, since the data may be in a later buffer of the frame. False if there is none. */
GLOBAL_FUNC int load_head(struct xdp_md *context, const struct packet *packet,
			  struct quic_head *head)
{
	return packet && head && has_transport_header(packet) &&
	       !bpf_xdp_load_bytes(context, packet->l4, head, measure_head(packet, head)) &&
	       head->size;
}

INLINE const struct server_slot *server_slot_at(const struct root *root, const struct rule *rule,
						__u64 key, __u32 turn)
{
	return (const void *)words_at(root, &rule->servers,
				      server_probe(key, rule->servers.bits, turn) *
					      SERVER_SLOT_WORDS);
}

GLOBAL_FUNC int find_server(const struct root *root, const struct rule *rule, __u64 key,
			    struct server_slot *found)
{
	for (int turn = 0; root && rule && found && turn < SERVER_PROBES; turn++) {
		const struct server_slot *slot = server_slot_at(root, rule, key, turn);

		if (!slot || !slot->backend)
			break;
		if (slot->key == key) {
			*found = *slot;
			return true;
		}
	}
	return false;
}

INLINE __u32 *named_until(struct shared *state, __u32 backend)
{
	return &state->named_until[within(backend, BACKEND_SLOTS)];
}

/* The backend that the head names, or none. */
GLOBAL_FUNC int server_named(const struct root *root, const struct rule *rule,
			     struct server_search *search, __u32 now)
{
	struct shared *state = element(&shared, 0);

	if (!root || !rule || !search || !state)
		return NO_BACKEND;

	const struct quic_head *head = &search->head;
	const struct server_slot *found = &search->found;
	bool is_long = is_long_header(head);
	__u64 length = within(rule->server_id_bytes, SERVER_ID_MOST + 1);
	__u64 start = (is_long ? LONG_HEADER_ID : SHORT_HEADER_ID) + 1;
	const __u8 *id = (const __u8 *)head + sizeof(head->udp) + start;

	if (!length || start + length > head->size ||
	    (is_long && head->bytes[LONG_HEADER_ID - 1] <= length) ||
	    !find_server(root, rule,
			 server_key(*(const __u64 *)id, *(const __u64 *)(id + length - 8), length),
			 &search->found))
		return NO_BACKEND;

	/* A client makes up the ID of its first packets, and may name a backend by chance. That
	 * must not give a new connection to one that is drained. */
	if (is_long && long_header_type(head) != QUIC_HANDSHAKE && found->state != SERVER_TAKES_NEW)
		return NO_BACKEND;
	if (found->state == SERVER_REMOVED && *named_until(state, found->backend) <= now)
		return NO_BACKEND;
	return (int)found->backend;
}

/* The same for the fast path. It gives up on long headers, on backends that are leaving, and on IDs
 * that are not in their first slot. */
INLINE __u32 server_named_inline(struct frame frame, const struct root *root,
				 const struct rule *rule, const struct packet *packet)
{
	__u32 start = packet->l4 + sizeof(struct udp), length = rule->server_id_bytes;
	const __u8 *bytes = bytes_at(frame, start, SHORT_HEADER_ID + 1 + sizeof(__u64));
	__u32 end = start + SHORT_HEADER_ID + 1 + length;
	const __u64 *last = header_at(__u64, frame, end - sizeof(*last));

	if (!bytes || !last || end > packet_end(packet) || bytes[0] & QUIC_LONG_HEADER)
		return NO_BACKEND;

	__u64 key = server_key(*(const __u64 *)&bytes[SHORT_HEADER_ID + 1], *last, length);
	const struct server_slot *slot = server_slot_at(root, rule, key, 0);

	return slot && slot->key == key && slot->state < SERVER_DRAINING ? slot->backend
									 : NO_BACKEND;
}

INLINE struct server_search *server_search_of(struct cpu *cpu)
{
	return (void *)cpu->scratch;
}

INLINE struct quic_head *head_of(struct cpu *cpu)
{
	return &server_search_of(cpu)->head;
}

INLINE void choose(struct packet *packet, __u32 backend, enum choice choice)
{
	packet->owner = packet->backend = backend;
	packet->choice = choice;
}

/* Chooses the packet's backend, if it names one. */
GLOBAL_FUNC int steer_by_server_id(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	struct shared *state = element(&shared, 0);

	if (!root || !cpu || !state)
		return 0;

	struct packet *packet = &cpu->packet;
	const struct rule *rule = rule_at(root, packet->rule);
	struct server_search *search = server_search_of(cpu);
	__u32 backend = packet->kind == PACKET_LATER_FRAGMENT ? packet->backend : NO_BACKEND;

	if (load_head(context, packet, &search->head)) {
		__u32 now = tick_now(cpu);

		backend = server_named(root, rule, search, now);
		if (!backend)
			cpu->events[EVENT_UNKNOWN_SERVER] += !is_long_header(&search->head);
		else if (search->found.state >= SERVER_DRAINING &&
			 *named_until(state, backend) < now + rule->timeout)
			*named_until(state, backend) = now + rule->timeout;
	}
	if (backend) {
		choose(packet, backend, CHOICE_SERVER_ID);
		packet->position = flow_position(&packet->flow, packet->flow.ipv6, false);
	}
	return 0;
}
