/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Keeps flows on their backends while arcs change owner. docs/architecture.md gives the rules. */
#pragma once

#include "members.h"
#include "tracked_table.h"

/* How far past its SYN's number a client's next packet can be, if some were lost. */
#define FIRST_FLIGHT 0x10000

/* A DNS query is a whole exchange, so it needs no backend in particular. It has one question and no
 * answer, and asks for recursion unless it is for port 53 (RFC 1035, 4.1.1). */
INLINE bool is_dns_query(struct frame frame, const struct packet *packet)
{
	enum { RECURSION = 0x0100, DNSSEC_BITS = 0x0030 };
	const struct {
		struct udp udp;
		__be16 id, flags, questions, answers, authorities, additionals;
		__u8 shortest_question[5];
	} __attribute__((packed)) *query = bytes_at(frame, packet->l4, sizeof(*query));

	return query && packet->kind == PACKET_WHOLE &&
	       packet->l4 + sizeof(*query) <= packet_end(packet) &&
	       query->questions == bpf_htons(1) && !query->answers && !query->authorities &&
	       !(query->additionals & ~bpf_htons(1)) &&
	       !(query->flags & ~bpf_htons(RECURSION | DNSSEC_BITS)) &&
	       (query->flags & bpf_htons(RECURSION) ||
		packet->flow.destination_port == bpf_htons(53));
}

INLINE bool is_one_shot(struct frame frame, const struct rule *rule, const struct packet *packet)
{
	return rule->remembers & REMEMBERS_UDP_FLOWS && is_dns_query(frame, packet);
}

/* Leaves the stamps of a packet whose backend has been chosen. On an arc that consults the table,
 * that of its flow is up to track(), and that of its client to keep_client(). A flow keeps to one
 * CPU, so its stamp is written unread, which spares the wait for its cache line. */
INLINE void leave_stamps(struct frame frame, struct cpu *cpu, const struct rule *rule,
			 const struct packet *packet)
{
	struct activity *array = inner_element(&activity, 0, 0);
	__u32 now = tick_now(cpu);

	if (!array || !has_transport_header(packet))
		return;
	if (rule->remembers & REMEMBERS_UDP_BACKENDS)
		set_stamp(&array->backends[within(packet->backend, BACKEND_SLOTS)], now);
	if (packet->motion)
		return;
	if (packet->flow.protocol == IPPROTO_UDP && rule->remembers & REMEMBERS_UDP_FLOWS &&
	    !is_dns_query(frame, packet))
		array->cells[within(flow_cell(packet->position, &packet->flow), ACTIVITY_CELLS)] =
			activity_stamp(now);
	if (rule->remembers & REMEMBERS_CLIENTS)
		set_stamp(&array->cells[within(client_cell(packet->position), ACTIVITY_CELLS)],
			  now);
}

/* Where the arc's flows live if they have no entry. */
INLINE __u32 home_of(const struct packet *packet)
{
	return old_owner(packet) ?: packet->backend;
}

/* A UDP flow on a removed backend is neither entered nor renewed, so it ends within a timeout. */
INLINE bool is_running_out(const struct root *root, const struct packet *packet, __u32 backend)
{
	return packet->flow.protocol == IPPROTO_UDP && backend != packet->owner &&
	       is_removed(root, rule_at(root, packet->rule), backend);
}

/* Whether a packet with no entry starts a flow, or has to start it again elsewhere. */
INLINE bool is_new_flow(const struct root *root, const struct packet *packet, __u32 now)
{
	const struct rule *rule = rule_at(root, packet->rule);

	if (packet->flow.protocol == IPPROTO_TCP)
		return is_syn(packet);
	if (udp_must_leave(root, rule, home_of(packet)))
		return true;
	if (!(rule->remembers & REMEMBERS_UDP_FLOWS))
		return false;

	__u32 early = is_running_out(root, packet, home_of(packet))
			      ? TIMEOUT_ROUNDING + STAMP_ROUNDING
			      : 0;

	return rule->timeout <= early ||
	       !was_active(flow_cell(packet->position, &packet->flow), now, rule->timeout - early);
}

/* Chooses the backend of a packet whose flow has no entry. Returns whether the flow is new. */
GLOBAL_FUNC int choose_unremembered(const struct root *root, struct packet *packet, __u32 now)
{
	if (!root || !packet)
		return false;

	bool is_new = is_new_flow(root, packet, now);

	packet->backend = is_new ? packet->owner : home_of(packet);
	if (old_owner(packet) && !(is_new && packet->choice == CHOICE_CLIENT))
		packet->choice = is_new ? CHOICE_NEW_OWNER : CHOICE_OLD_OWNER;
	return is_new;
}

/* Only the client's half of a connection passes here. If it has sent its FIN and then acknowledges
 * just one number, that was the backend's FIN. */
INLINE __u32 tcp_flags_after(const struct packet *packet, __u32 flags, __u32 newly_acknowledged)
{
	if (packet->tcp_flags & TCP_RST)
		return flags | ENTRY_WEAK | ENTRY_CLIENT_RST;
	if (flags & ENTRY_CLIENT_FIN &&
	    (newly_acknowledged ? newly_acknowledged == 1 : flags & ENTRY_BACKEND_FIN))
		return ENTRY_WEAK | ENTRY_CLIENT_FIN | ENTRY_BACKEND_FIN;
	if (packet->tcp_flags & TCP_FIN || flags & ENTRY_CLIENT_FIN)
		return ENTRY_WEAK | ENTRY_CLIENT_FIN;
	return packet->tcp_flags & TCP_SYN ? flags : 0;
}

/* How long a weak TCP entry is safe from eviction. */
INLINE __u32 tcp_grace(__u32 flags)
{
	if (flags & ENTRY_BACKEND_FIN)
		return 0;
	return flags == (ENTRY_WEAK | ENTRY_CLIENT_FIN) ? HALF_CLOSED_GRACE : HANDSHAKE_GRACE;
}

/* Whether a flow that finds no room cannot fall back on `home`. */
INLINE bool is_homeless(const struct root *root, const struct packet *packet, __u32 home)
{
	if (packet->flow.protocol == IPPROTO_TCP)
		return is_syn(packet) && is_down(root, home);
	return udp_must_leave(root, rule_at(root, packet->rule), home) ||
	       is_running_out(root, packet, home);
}

/* Sends a flow that found no room to `home`, where it needs no entry, and restarts the clocks.
 * Returns why the packet must be dropped, if it must. */
GLOBAL_FUNC int could_not_track(const struct root *root, struct cpu *cpu, __u32 home)
{
	struct shared *state = element(&shared, 0);

	if (!root || !cpu || !state)
		return DROP_TRACKING_FULL;

	struct packet *packet = &cpu->packet;
	bool udp = packet->flow.protocol == IPPROTO_UDP;
	__u32 now = tracking_of(cpu)->now;

	cpu->events[EVENT_UNTRACKED]++;
	if (udp && is_homeless(root, packet, home))
		return DROP_NONE;

	/* The controller sets settling_until and then reads last_untracked, so one of us sees the
	 * other. */
	if (READ_ONCE(state->last_untracked) != now)
		__sync_lock_test_and_set(&state->last_untracked, now);
	read_barrier();
	if (udp)
		note_activity(flow_cell(packet->position, &packet->flow), now);
	if (is_syn(packet) && (is_down(root, home) || READ_ONCE(state->settling_until) > now))
		return DROP_TRACKING_FULL;
	packet->backend = home;
	packet->choice = old_owner(packet) ? CHOICE_OLD_OWNER : CHOICE_RING;
	return DROP_NONE;
}

/* Chooses for a packet whose flow has no entry, and makes one if the flow needs it. */
GLOBAL_FUNC int start_tracking(const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return DROP_TRACKING_FULL;

	struct packet *packet = &cpu->packet;
	struct tracking *work = tracking_of(cpu);
	__u32 home = home_of(packet);
	bool is_new = choose_unremembered(root, packet, work->now);
	bool udp = packet->flow.protocol == IPPROTO_UDP;

	if (!has_transport_header(packet) || is_running_out(root, packet, packet->backend))
		return DROP_NONE;
	if (!old_owner(packet) && packet->backend == home) {
		if (udp)
			note_activity(flow_cell(packet->position, &packet->flow), work->now);
		return DROP_NONE;
	}
	work->key = packet->flow;
	work->backend = packet->backend;
	work->deadline = work->now + rule_at(root, packet->rule)->timeout;
	work->flags = udp ? is_new * ENTRY_WEAK : tcp_flags_after(packet, ENTRY_WEAK, 0);
	work->yields_at = work->now + (udp ? HALF_CLOSED_GRACE : tcp_grace(work->flags));

	/* With nowhere else to go, a new flow takes the place of even a recent SYN. */
	work->evicts_until = work->now + is_homeless(root, packet, home) * HANDSHAKE_GRACE;
	if (!remember(root, cpu))
		return could_not_track(root, cpu, home);
	packet->backend = work->backend;
	return DROP_NONE;
}

/* A SYN on an open entry is a stray one, or else the backend has reset the connection and the
 * client reuses its port. It goes where a new connection would, and the client's next packet shows
 * which it was. A repeat of the connection's own SYN must not be taken for either. */
INLINE __u32 backend_for_syn(const struct root *root, struct tcp_seen *seen, __u32 sequence,
			     __u32 backend, __u32 owner)
{
	if (seen->sequence - sequence <= 2 * FIRST_FLIGHT)
		return backend;
	if (!seen->syn_backend || seen->syn_sequence != sequence ||
	    is_down(root, seen->syn_backend)) {
		seen->syn_sequence = sequence;
		seen->syn_backend = owner;
	}
	return seen->syn_backend;
}

/* Sets the packet's backend, and returns the entry's next state. A connection stays with a backend
 * that fails its check: servers do that on purpose, to drain. */
INLINE union entry_state see_segment(const struct root *root, struct packet *packet,
				     const struct tracking *work, struct entry *entry,
				     union entry_state state)
{
	struct tcp_seen *seen = &entry->seen;

	if (unlikely(is_syn(packet))) {
		if (!(state.flags & (ENTRY_CLIENT_FIN | ENTRY_CLIENT_RST)) &&
		    !is_down(root, state.backend)) {
			packet->backend = backend_for_syn(root, seen, work->sequence, state.backend,
							  packet->owner);
			entry->yields_at = work->now + HANDSHAKE_GRACE;
			return state;
		}
		state.backend = packet->owner;
		state.flags = ENTRY_WEAK;
	} else if (unlikely(seen->syn_backend)) {
		if (work->sequence - seen->syn_sequence - 1 < FIRST_FLIGHT)
			state.backend = seen->syn_backend;
		else if (packet->tcp_flags & TCP_RST)
			return state; /* it clears away the earlier connection */
	}
	state.flags = tcp_flags_after(packet, state.flags, work->ack - seen->last_ack);
	*seen = (struct tcp_seen){ work->sequence, .last_ack = work->ack };
	if (unlikely(state.flags))
		entry->yields_at = work->now + tcp_grace(state.flags);
	packet->backend = state.backend;
	return state;
}

enum { ENTRY_MISSING = -1, ENTRY_MOVED = -2 };

/* Sends the packet where its flow's entry says, and updates that entry. */
INLINE int follow_entry(const struct root *root, const struct rule *rule, struct packet *packet,
			const struct tracking *work, struct entry *entry, union entry_state state)
{
	union entry_state next;

	if (!entry || !is_same_entry(entry, state))
		return ENTRY_MISSING;
	next = state;
	if (packet->flow.protocol == IPPROTO_UDP) {
		next.flags = 0;
		if (state.backend != packet->owner && (udp_must_leave(root, rule, state.backend) ||
						       has_run_out(root, rule, state, work->now)))
			next.backend = packet->owner;
	}
	packet->choice = CHOICE_REMEMBERED;
	packet->backend = next.backend;
	if (!has_transport_header(packet) || is_running_out(root, packet, next.backend))
		return DROP_NONE;
	if (unlikely(entry_reset(state.flags)) && !(packet->tcp_flags & (TCP_SYN | TCP_RST)))
		return DROP_KILLED;
	if (packet->flow.protocol == IPPROTO_TCP)
		next = see_segment(root, packet, work, entry, state);
	next.deadline = work->now + rule->timeout;
	if (likely(next.word == state.word || swap_state(entry, state, next)))
		return DROP_NONE;
	state = state_of(entry);
	if (state.deadline == DEADLINE_MOVED)
		return ENTRY_MOVED;

	/* A race with another packet only matters if the entry was to change its backend. The
	 * client will resend. */
	return is_syn(packet) && state.backend != next.backend ? DROP_TRACKING_FULL : DROP_NONE;
}

INLINE void note_segment_numbers(struct tracking *work, struct frame frame, __u32 l4)
{
	const struct tcp *tcp = header_at(struct tcp, frame, l4);

	if (tcp) {
		work->sequence = bpf_ntohl(tcp->sequence);
		work->ack = bpf_ntohl(tcp->ack);
	}
}

GLOBAL_FUNC int find_and_follow_entry(const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return DROP_TRACKING_FULL;

	struct packet *packet = &cpu->packet;
	const struct tracking *work = tracking_of(cpu);
	union entry_state state;
	struct entry *entry =
		find_entry(&root->tracked, &packet->flow, work->hash, work->now, &state);

	return follow_entry(root, rule_at(root, packet->rule), packet, work, entry, state);
}

/* For a packet on an arc that consults the table. cpu->packet must have its flow, kind, flags and
 * all that pick() sets. Returns why it must be dropped, if it must. */
INLINE enum drop_reason track(struct frame frame, __u32 l4, const struct root *root,
			      struct cpu *cpu, __u64 hash)
{
	struct tracking *work = tracking_of(cpu);

	work->hash = hash;
	note_segment_numbers(work, frame, l4);
	work->now = tick_now(cpu);

	int result = find_and_follow_entry(root, cpu);

	if (unlikely(result == ENTRY_MOVED))
		result = find_and_follow_entry(root, cpu);
	if (result == ENTRY_MISSING)
		return start_tracking(root, cpu);
	return result == ENTRY_MOVED ? DROP_NONE : result;
}
