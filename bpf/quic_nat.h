/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* `steer: quic` under NAT. If backends have no server IDs, a cache holds the connection IDs that
 * each flow has used, so that a client which comes back from another address or port finds its
 * backend again. A short header does not say how long its ID is; the backend's handshakes do. */
#pragma once

#include "caches.h"
#include "entries.h"
#include "members.h"
#include "quic.h"

/* Shorter IDs would too often be those of another connection. */
#define CONNECTION_ID_LEAST 4

/* Learns from a backend's packet how long its connection IDs are. A Retry's ID is not one of them,
 * and Version Negotiation repeats the client's. */
GLOBAL_FUNC int note_id_length(const struct quic_head *head, __u32 backend)
{
	struct shared *state = element(&shared, 0);

	if (!head || !state || !is_long_header(head) || long_header_type(head) >= QUIC_RETRY)
		return 0;

	__u32 at = LONG_HEADER_ID + head->bytes[LONG_HEADER_ID - 1];
	__u32 length = head->bytes[within(at, 32)];
	__u8 *known = &state->id_lengths[within(backend, BACKEND_SLOTS)];

	if (at > LONG_HEADER_ID + CONNECTION_ID_MOST || at >= head->size ||
	    length > CONNECTION_ID_MOST || *known == length)
		return 0;
	*known = length;
	__sync_fetch_and_or(&state->id_lengths_seen, 1ULL << length);
	return 0;
}

INLINE bool remembers_ids(const struct rule *rule)
{
	return rule->steer == STEER_QUIC && !rule->server_id_bytes;
}

GLOBAL_FUNC int see_quic_reply(struct xdp_md *context, struct cpu *cpu)
{
	if (cpu && load_head(context, &cpu->packet, head_of(cpu)))
		note_id_length(head_of(cpu), cpu->packet.backend);
	return 0;
}

/* The same for a backend on this host. */
INLINE void see_local_quic_reply(struct __sk_buff *skb, struct cpu *cpu,
				 const struct packet *packet)
{
	if (has_transport_header(packet) &&
	    !bpf_skb_load_bytes(skb, packet->l4, head_of(cpu), measure_head(packet, head_of(cpu))))
		note_id_length(head_of(cpu), packet->backend);
}

INLINE __u32 id_offset(const struct quic_head *head)
{
	return is_long_header(head) ? LONG_HEADER_ID : SHORT_HEADER_ID;
}

/* Whether the head may have an ID of that length, and it is worth remembering. */
INLINE bool can_remember(const struct quic_head *head, __u32 length)
{
	return length >= CONNECTION_ID_LEAST && id_offset(head) + length <= head->size &&
	       (!is_long_header(head) || head->bytes[LONG_HEADER_ID - 1] == length);
}

INLINE __u64 id_hash(const struct root *root, const struct packet *packet,
		     const struct quic_head *head, __u32 length)
{
	__u64 hash = root->cache_seed + rule_at(root, packet->rule)->service +
		     ((__u64)length << 16) + ((__u64)packet->flow.ipv6 << 24);

	for (__u32 at = 0; at < CONNECTION_ID_MOST && at < length; at += 8) {
		__u64 word = *(const __u64 *)&head->bytes[within(id_offset(head) + at, 32)];

		word <<= length - at < 8 ? 64 - 8 * (length - at) : 0;
		hash = XXH64(&word, sizeof(word), hash);
	}
	return hash;
}

/* An ID stays with its first backend, so that nobody who has seen it can redirect it. */
GLOBAL_FUNC int remember_id(const struct root *root, struct cpu *cpu, __u32 backend)
{
	const struct shared *state = element(&shared, 0);

	if (!root || !cpu || !state)
		return 0;

	__u32 length = state->id_lengths[within(backend, BACKEND_SLOTS)];

	if (!can_remember(head_of(cpu), length))
		return 0;

	__u64 hash = id_hash(root, &cpu->packet, head_of(cpu), length);
	__u64 now = (__u64)tick_now(cpu) << CACHE_TICK_SHIFT;
	struct cache_spot spot = cache_find(CACHE_CONNECTION_IDS, hash, now);

	if (!spot.left || spot.was % BACKEND_SLOTS == backend)
		cache_write(spot, hash,
			    now + cache_life(rule_at(root, cpu->packet.rule)) + backend);
	return 0;
}

GLOBAL_FUNC int recall_id_of_length(const struct root *root, const struct packet *packet,
				    const struct quic_head *head, __u32 length)
{
	if (!root || !packet || !head || !can_remember(head, length))
		return NO_BACKEND;

	struct cache_spot spot =
		cache_find(CACHE_CONNECTION_IDS, id_hash(root, packet, head, length),
			   (__u64)read_clock() << CACHE_TICK_SHIFT);

	return spot.left ? (int)(spot.was % BACKEND_SLOTS) : NO_BACKEND;
}

/* For a short header that has no flow, once pick() has run. Returns whether its ID is known.
 * The number that is remembered may have passed to a backend of some other service. */
GLOBAL_FUNC int recall_id(const struct root *root, struct packet *packet,
			  const struct quic_head *head)
{
	const struct shared *state = element(&shared, 0);

	if (!root || !packet || !state)
		return false;
	for (__u32 length = CONNECTION_ID_MOST; length >= CONNECTION_ID_LEAST; length--) {
		__u32 backend = READ_ONCE(state->id_lengths_seen) >> length & 1
					? recall_id_of_length(root, packet, head, length)
					: NO_BACKEND;
		const struct backend_slot *slot = backend_at(root, backend);

		if (backend && address_is_ipv6(&slot->address) == packet->flow.ipv6 &&
		    (slot->pool == backend_at(root, packet->owner)->pool ||
		     is_member(root, rule_at(root, packet->rule), backend))) {
			choose(packet, backend, CHOICE_CONNECTION_ID);
			return true;
		}
	}
	return false;
}

INLINE __u32 backend_of_flow(const struct root *root, struct cpu *cpu)
{
	const struct flow *flow = &cpu->packet.flow;
	union entry_state state = { 0 };

	return find_entry(&root->nat.table, flow, table_hash(&root->nat.table, flow), tick_now(cpu),
			  &state)
		       ? state.backend
		       : NO_BACKEND;
}

/* Chooses the packet's backend if it belongs to a known connection, which then stays there as a TCP
 * connection would, even if the backend fails its check. */
GLOBAL_FUNC int steer_by_quic(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return 0;

	struct packet *packet = &cpu->packet;
	const struct rule *rule = rule_at(root, packet->rule);
	__u32 present = backend_of_flow(root, cpu);

	if (!remembers_ids(rule)) {
		__u32 named = packet->kind == PACKET_WHOLE
				      ? server_named_inline(frame_of(context), root, rule, packet)
				      : NO_BACKEND;

		if (named)
			choose(packet, named, CHOICE_SERVER_ID);
		else
			steer_by_server_id(context, root, cpu);

		/* One client port can have connections to several backends. Each gets a flow. */
		if (packet->choice && present && present != packet->backend)
			packet->flow.via = packet->backend;
		return 0;
	}
	if (!load_head(context, packet, head_of(cpu)))
		return 0;
	if (present)
		remember_id(root, cpu, present);
	if (is_long_header(head_of(cpu)))
		return 0;
	if (present) {
		choose(packet, present, CHOICE_REMEMBERED);
	} else {
		pick(root, packet);
		cpu->events[EVENT_REBOUND] += recall_id(root, packet, head_of(cpu));
	}
	return 0;
}
