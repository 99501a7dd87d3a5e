/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Keeps connections on their backends while arcs change owner. docs/architecture.md gives the
 * rules. */
#pragma once

#include "entries.h"

/* After a FIN the client may still be waiting for an answer. */
#define HALF_CLOSED_GRACE TICKS(60)

INLINE __u32 old_owner(const struct packet *packet)
{
	return packet->motion & ~MOTION_CONSULT;
}

/* Whether the packet leaves `backend`, where its flow has lived, for the arc's current owner. A TCP
 * connection stays with a backend that fails its check: servers do that on purpose, to drain. */
INLINE bool starts_afresh(const struct root *root, const struct packet *packet, __u32 backend,
			  bool finished)
{
	if (packet->flow.protocol == IPPROTO_UDP)
		return is_down(root, backend);
	return is_syn(packet) && (finished || is_down(root, backend));
}

/* Only the client's half of a connection passes here. */
INLINE __u32 tracked_flags(const struct packet *packet, __u32 flags)
{
	if (packet->tcp_flags & TCP_RST)
		return flags | ENTRY_WEAK | ENTRY_CLIENT_RST;
	if (packet->tcp_flags & TCP_FIN || flags & ENTRY_CLIENT_FIN)
		return ENTRY_WEAK | ENTRY_CLIENT_FIN;
	return packet->tcp_flags & TCP_SYN ? flags : 0;
}

INLINE void set_grace(struct entry *entry, __u32 flags, __u32 now)
{
	bool half_closed = (flags & (ENTRY_CLIENT_FIN | ENTRY_CLIENT_RST)) == ENTRY_CLIENT_FIN;

	if (flags & ENTRY_WEAK)
		entry->yields_at = now + (half_closed ? HALF_CLOSED_GRACE : HANDSHAKE_GRACE);
}

/* Returns why the packet must be dropped, if it must. */
INLINE enum drop_reason could_not_track(const struct root *root, struct cpu *cpu, __u32 now)
{
	struct packet *packet = &cpu->packet;
	struct shared *state = element(&shared, 0);

	cpu->events[EVENT_UNTRACKED]++;
	if (!state)
		return DROP_TRACKING_FULL;

	/* The controller sets settling_until and then reads last_untracked, so one of us sees the
	 * other. */
	if (READ_ONCE(state->last_untracked) != now)
		__sync_lock_test_and_set(&state->last_untracked, now);
	read_barrier();
	if (!is_syn(packet))
		return DROP_NONE;
	if (is_down(root, old_owner(packet)) || READ_ONCE(state->settling_until) > now)
		return DROP_TRACKING_FULL;
	packet->backend = old_owner(packet);
	packet->choice = CHOICE_OLD_OWNER;
	return DROP_NONE;
}

GLOBAL_FUNC int remember(const struct root *root, struct cpu *cpu, __u64 hash, __u32 now)
{
	union bucket *bucket = root ? bucket_for(newest(&root->tracked), hash) : nullptr;

	if (!cpu || !bucket)
		return DROP_TRACKING_FULL;

	struct packet *packet = &cpu->packet;
	struct vacancy *vacancy = (void *)cpu->scratch; /* the stack has no room left here */

	*vacancy = (struct vacancy){ .hash = hash, .now = now, .yields_at = now + 1 };

	/* With nowhere else to go, a SYN takes the place of even a recent one. */
	if (is_syn(packet) && is_down(root, old_owner(packet)))
		vacancy->yields_at += HANDSHAKE_GRACE;
	if (!lock_bucket(bucket))
		return could_not_track(root, cpu, now);

	int way = scan_bucket(bucket, &packet->flow, hash, now);

	if (way != NO_WAY) {
		packet->backend = state_of(entry_at(bucket, way)).backend;
	} else if ((way = claim_way(bucket, &packet->flow, vacancy)) != NO_WAY) {
		struct entry *entry = entry_at(bucket, way);
		union entry_state state = vacancy->state;

		state.deadline = now + rule_at(root, packet->rule)->timeout;
		state.flags = tracked_flags(packet, ENTRY_WEAK);
		state.backend = packet->backend;
		set_grace(entry, state.flags, now);
		swap_state(entry, vacancy->state, state);
		count_new_flow(&root->tracked, &cpu->events[EVENT_TRACKED]);
		cpu->events[EVENT_EVICTED] += vacancy->yields_at != 0;
	}
	unlock_bucket(bucket);
	return way == NO_WAY ? could_not_track(root, cpu, now) : DROP_NONE;
}

/* Where the packet goes if its flow has no entry. Returns whether it needs one. */
INLINE bool choose_unremembered(const struct root *root, struct packet *packet)
{
	if (!old_owner(packet))
		return false;
	packet->choice = CHOICE_NEW_OWNER;
	if (!starts_afresh(root, packet, old_owner(packet), true)) {
		packet->choice = CHOICE_OLD_OWNER;
		packet->backend = old_owner(packet);
	}
	return has_transport_header(packet);
}

enum { ENTRY_MOVED = -1 };

/* Sends the packet where its flow's entry says, and updates or makes that entry. */
INLINE int follow_entry(const struct root *root, struct cpu *cpu, __u64 hash)
{
	struct packet *packet = &cpu->packet;
	__u32 now = tick_now(cpu);
	union entry_state state, next;
	struct entry *entry = find_entry(&root->tracked, &packet->flow, hash, now, &state);

	if (!entry || !is_same_entry(entry, state))
		return choose_unremembered(root, packet) ? remember(root, cpu, hash, now)
							 : DROP_NONE;
	next = state;
	if (starts_afresh(root, packet, state.backend,
			  state.flags & (ENTRY_CLIENT_FIN | ENTRY_CLIENT_RST))) {
		next.backend = packet->owner;
		next.flags = ENTRY_WEAK;
	}
	packet->choice = CHOICE_REMEMBERED;
	packet->backend = next.backend;
	if (!has_transport_header(packet))
		return DROP_NONE;
	next.deadline = now + rule_at(root, packet->rule)->timeout;
	next.flags = tracked_flags(packet, next.flags);
	set_grace(entry, next.flags, now);
	if (likely(next.word == state.word || swap_state(entry, state, next)))
		return DROP_NONE;
	state = state_of(entry);
	if (state.deadline == DEADLINE_MOVED)
		return ENTRY_MOVED;

	/* A race with another packet only matters if the entry was to change its backend. The
	 * client will resend. */
	return is_syn(packet) && state.backend != next.backend ? DROP_TRACKING_FULL : DROP_NONE;
}

/* For a packet on an arc that consults the table. Returns why it must be dropped, if it must. */
GLOBAL_FUNC int track(const struct root *root, struct cpu *cpu, __u64 hash)
{
	if (!root || !cpu)
		return DROP_TRACKING_FULL;

	int reason = follow_entry(root, cpu, hash);

	if (unlikely(reason == ENTRY_MOVED))
		reason = follow_entry(root, cpu, hash);
	return reason == ENTRY_MOVED ? DROP_NONE : reason;
}
