/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Under `steer: client`, keeps an active client's new flows on its backend while arcs change owner.
 * docs/architecture.md gives the rules. */
#pragma once

#include "members.h"
#include "tracked_table.h"

/* When the table is full, a client that has been silent this long gives way. */
#define CLIENT_GRACE TICKS(60)

INLINE bool may_open_flow(const struct packet *packet)
{
	return packet->flow.protocol == IPPROTO_UDP || is_syn(packet);
}

/* The backend of a client that has no entry. */
INLINE __u32 client_home(const struct rule *rule, const struct packet *packet, __u32 now)
{
	return old_owner(packet) && was_active(client_cell(packet->position), now, rule->timeout)
		       ? old_owner(packet)
		       : packet->owner;
}

/* A client leaves a backend that is off the ring only when it opens a flow, so a brief failure
 * moves no more clients than it must. */
INLINE __u32 client_backend(const struct root *root, const struct packet *packet, __u32 kept)
{
	return kept == packet->owner || !may_open_flow(packet) ||
			       is_member(root, rule_at(root, packet->rule), kept)
		       ? kept
		       : packet->owner;
}

/* For `which`: where the client's next flow would go. `key` is scratch space. */
GLOBAL_FUNC int ask_client(const struct root *root, const struct packet *packet, struct flow *key)
{
	if (!root || !packet || !key)
		return NO_BACKEND;

	const struct rule *rule = rule_at(root, packet->rule);
	__u32 now = read_clock();
	union entry_state state;

	client_key(key, &packet->flow, rule->selection);
	return (int)client_backend(
		root, packet,
		find_entry(&root->tracked, key, table_hash(&root->tracked, key), now, &state)
			? state.backend
			: client_home(rule, packet, now));
}

/* Sets tracking_of()'s `backend` from the client's entry, and renews that. False if it has none. */
GLOBAL_FUNC int follow_client_entry(const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return false;

	struct tracking *work = tracking_of(cpu);
	union entry_state state, next;
	struct entry *entry = find_entry(&root->tracked, &work->key, work->hash, work->now, &state);

	if (!entry || !is_same_entry(entry, state))
		return false;
	next = state;
	next.backend = work->backend = client_backend(root, &cpu->packet, state.backend);
	if (work->deadline > state.deadline)
		next.deadline = work->deadline;
	if (!is_syn(&cpu->packet) && entry->yields_at != work->now + CLIENT_GRACE)
		entry->yields_at = work->now + CLIENT_GRACE;
	if (next.word != state.word)
		swap_state(entry, state, next);
	return true;
}

GLOBAL_FUNC int describe_client(const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return 0;

	const struct rule *rule = rule_at(root, cpu->packet.rule);
	struct tracking *work = tracking_of(cpu);

	client_key(&work->key, &cpu->packet.flow, rule->selection);
	work->hash = table_hash(&root->tracked, &work->key);
	work->now = work->evicts_until = tick_now(cpu);
	work->deadline = work->now + rule->timeout;
	work->flags = ENTRY_WEAK;
	work->yields_at =
		work->now + (may_open_flow(&cpu->packet) ? HANDSHAKE_GRACE : CLIENT_GRACE);
	return 0;
}

/* Notes that the client is active, and picks. If the packet may open a flow, the client's backend
 * takes the place of its `owner`; its `backend` is still the ring's. */
GLOBAL_FUNC int keep_client(const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return 0;

	struct packet *packet = &cpu->packet;
	struct tracking *work = tracking_of(cpu);

	if (!packet->choice)
		pick(root, packet);
	if (packet->motion)
		describe_client(root, cpu);
	if (!packet->motion || !follow_client_entry(root, cpu)) {
		__u32 now = tick_now(cpu);

		work->backend = client_backend(
			root, packet, client_home(rule_at(root, packet->rule), packet, now));
		if (!old_owner(packet) || !remember(root, cpu))
			note_activity(client_cell(packet->position), now);
	}
	if (may_open_flow(packet) && work->backend != packet->owner) {
		packet->owner = work->backend;
		packet->choice = CHOICE_CLIENT;
	}
	return 0;
}

/* NAT picks for itself when it needs to, unless the client's backend is not the ring's. */
INLINE void keep_nat_client(const struct root *root, struct cpu *cpu)
{
	keep_client(root, cpu);
	if (cpu->packet.choice != CHOICE_CLIENT)
		cpu->packet.choice = CHOICE_NONE;
}
