/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What packets do to a NAT entry's flags and deadline. include/nat_entry.h says what those mean. */
#pragma once

#include "members.h"
#include "nat_flows.h"
#include "nat_proxy.h"

#define FRAGMENT_LIFE TICKS(2)

/* So many requests with no pause between them are more than one exchange. */
enum { REPEATED_REQUESTS = 4 * ENTRY_ONE_REQUEST };

/* What a packet means for its entry. It lives in the scratch buffer, to spare the stack. */
struct flow_event {
	__u32 now;
	__u32 timeout; /* 0: the deadline of a UDP flow stays as it is */
	__u32 rule_flags;
	__u8 protocol, tcp_flags, kind;
	bool from_backend;
	bool sets_replied; /* or ENTRY_HEADER_MISSED, which is the same flag */
	bool proves_handshake;
	bool after_pause; /* of UDP_PAUSE */
};

INLINE struct flow_event *new_event(struct cpu *cpu, const struct packet *packet, __u32 timeout,
				    __u32 rule_flags, bool from_backend)
{
	struct flow_event *event = (void *)(opening_of(cpu) + 1);

	*event = (struct flow_event){ .now = cpu->tick,
				      .timeout = timeout,
				      .rule_flags = rule_flags,
				      .protocol = packet->flow.protocol,
				      .tcp_flags = packet->tcp_flags,
				      .kind = packet->kind,
				      .from_backend = from_backend };
	return event;
}

/* A connection is established once the client has acknowledged the backend's SYN, which a sender
 * with a forged address cannot do. A side that goes on after its RST did not send it. */
INLINE __u32 note_segment(__u32 flags, const struct flow_event *event)
{
	__u32 fin = event->from_backend ? ENTRY_BACKEND_FIN : ENTRY_CLIENT_FIN;
	__u32 rst = event->from_backend ? ENTRY_BACKEND_RST : ENTRY_CLIENT_RST;

	flags &= ~rst;
	if (event->sets_replied && !(flags & ENTRY_ESTABLISHED))
		flags |= ENTRY_REPLIED;
	if (event->proves_handshake)
		flags |= ENTRY_ESTABLISHED;
	if (event->tcp_flags & (TCP_FIN | TCP_RST))
		flags |= event->tcp_flags & TCP_RST ? rst : fin;
	return flags;
}

INLINE union entry_state age_tcp(union entry_state state, const struct flow_event *event)
{
	__u32 flags = note_segment(state.flags, event), life = event->timeout;
	bool lingers = event->rule_flags & RULE_LINGERS;

	if (entry_closed(flags)) {
		/* The side that closes first is the one that waits. */
		if (!entry_closed(state.flags))
			flags = event->from_backend	  ? flags | ENTRY_PLAIN_TIMEOUT
				: flags & ENTRY_BOTH_RSTS ? flags
							  : flags & ~ENTRY_PLAIN_TIMEOUT;
		life = is_in_time_wait(flags) ? TIME_WAIT_LIFE : CLOSED_LIFE;
		flags |= ENTRY_WEAK;
	} else if (!(flags & ENTRY_ESTABLISHED) ||
		   (event->from_backend && flags & ENTRY_BACKEND_FIN &&
		    (event->tcp_flags & TCP_FIN || flags & ENTRY_WEAK))) {
		/* The client has yet to answer the backend's SYN, or its FIN. */
		life = UNCONFIRMED_LIFE;
		flags |= ENTRY_WEAK;
	} else {
		flags &= ~(ENTRY_WEAK | ENTRY_PLAIN_TIMEOUT);
		if (!lingers)
			flags |= ENTRY_PLAIN_TIMEOUT;
		else if (flags & ENTRY_BACKEND_FIN)
			life = HALF_CLOSED_LIFE;
	}
	state.flags = flags;
	state.deadline = event->now + life;
	return state;
}

/* Resolvers send several queries from one port, so `udp_replies: 1` counts those still open. A
 * count that reaches its limit stays there. */
INLINE union entry_state count_open_requests(union entry_state state,
					     const struct flow_event *event)
{
	__u32 open = state.flags & ENTRY_REQUESTS;

	if (event->from_backend)
		state.flags &= ~ENTRY_WEAK;
	if (open == ENTRY_REQUESTS)
		return state;
	if (!event->from_backend)
		state.flags += ENTRY_ONE_REQUEST;
	else if (open > ENTRY_ONE_REQUEST)
		state.flags -= ENTRY_ONE_REQUEST;
	else
		state.deadline = event->kind == PACKET_WHOLE ? 0 : event->now + FRAGMENT_LIFE;
	return state;
}

/* Tells a session from single exchanges, by counting the requests since the last pause. Merely
 * coming back is no proof: a busy resolver soon draws the same port again. */
INLINE __u32 judge_session(__u32 flags, const struct flow_event *event)
{
	if (event->after_pause && !event->from_backend)
		flags = (flags & ~ENTRY_REQUESTS) | (flags & ENTRY_REPLIED ? ENTRY_REPEATED : 0);
	if (!event->from_backend && (flags & ENTRY_REQUESTS) != ENTRY_REQUESTS)
		flags += ENTRY_ONE_REQUEST;
	if ((flags & ENTRY_REQUESTS) >= REPEATED_REQUESTS)
		flags |= ENTRY_REPEATED;
	if ((flags & ENTRY_REQUESTS) == ENTRY_REQUESTS && flags & ENTRY_REPLIED)
		flags &= ~ENTRY_WEAK;
	return flags;
}

INLINE union entry_state age_udp(union entry_state state, const struct flow_event *event)
{
	if (event->timeout)
		state.deadline = event->now + event->timeout;
	if (event->from_backend)
		state.flags |= ENTRY_REPLIED;
	if (event->rule_flags & RULE_ONE_REPLY)
		return count_open_requests(state, event);
	if (state.flags & ENTRY_WEAK)
		state.flags = judge_session(state.flags, event);
	return state;
}

/* Returns false if the entry has ended meanwhile. */
GLOBAL_FUNC int apply_event(struct entry *entry, __u32 generation, const struct flow_event *event)
{
	for (int i = 0; entry && event && i < 4; i++) {
		union entry_state state = state_of(entry);

		if (state.generation != generation || state.deadline <= event->now)
			return false;

		union entry_state next = event->protocol == IPPROTO_TCP ? age_tcp(state, event)
									: age_udp(state, event);

		if (next.word == state.word || swap_state(entry, state, next))
			break;
	}
	return true;
}

/* If the entry has ended because it was moved, this ages its copy instead. */
GLOBAL_FUNC int age_copy(const struct entry *original, const struct flow_event *event)
{
	const struct root *root = inner_element(&roots, 0, 0);
	union entry_state state;

	if (!root || !original || !event || state_of(original).deadline != DEADLINE_MOVED)
		return false;

	const struct table_place *table = &root->nat.table;
	struct entry *copy = find_in_array(newest(table), &original->flow,
					   table_hash(table, &original->flow), event->now, &state);

	if (!copy)
		return false;
	copy->ack = original->ack; /* the packet may have set it too late for the move */
	return apply_event(copy, state.generation, event);
}

/* Returns false if the entry has ended meanwhile. */
INLINE bool age(struct entry *entry, union entry_state state, struct flow_event *event)
{
	if (event->protocol == IPPROTO_UDP && state.flags & ENTRY_WEAK) {
		event->after_pause = entry->yields_at <= event->now;
		if (entry->yields_at != event->now + UDP_PAUSE)
			entry->yields_at = event->now + UDP_PAUSE;
	}
	return apply_event(entry, state.generation, event) || age_copy(entry, event);
}

/* A UDP flow may never pause, so on a backend that has been removed it is not renewed. QUIC's are
 * connections, which end by themselves. */
INLINE __u32 timeout_of(const struct root *root, const struct rule *rule,
			const struct packet *packet, union entry_state state)
{
	return packet->flow.protocol == IPPROTO_UDP && rule->steer != STEER_QUIC &&
			       is_removed(root, rule, state.backend)
		       ? 0
		       : rule->timeout;
}

/* Most packets are of an open connection or a UDP session, and change only its deadline. Returns
 * whether this one was, and has been dealt with. */
INLINE bool renew(const struct root *root, const struct packet *packet, const struct rule *rule,
		  struct entry *entry, union entry_state state, __u32 now)
{
	const __u32 phase = ENTRY_WEAK | ENTRY_ESTABLISHED | ENTRY_CLIENT_FIN | ENTRY_BACKEND_FIN;
	union entry_state next = state;

	if (packet->flow.protocol == IPPROTO_TCP) {
		if (unlikely((state.flags & phase) != ENTRY_ESTABLISHED ||
			     packet->tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST)))
			return false;
	} else if (unlikely(state.flags & ENTRY_WEAK || rule->flags & RULE_ONE_REPLY)) {
		return false;
	}
	next.deadline = now + rule->timeout;
	if (likely(next.deadline == state.deadline) || !timeout_of(root, rule, packet, state))
		return true;

	/* A changed `flow_timeout` has more to change than the deadline. */
	if (unlikely(packet->flow.protocol == IPPROTO_TCP &&
		     !(state.flags & ENTRY_PLAIN_TIMEOUT) == !(rule->flags & RULE_LINGERS)))
		return false;
	return swap_state(entry, state, next);
}

/* For a backend's segment before the entry is established. Returns whether it acknowledges less
 * than the whole PROXY header. */
GLOBAL_FUNC int see_handshake(struct flow_event *event, struct entry *entry, __u32 sequence,
			      __u32 ack)
{
	if (!event || !entry)
		return false;
	if (!(event->rule_flags & RULE_PROXY_PROTOCOL)) {
		event->sets_replied = event->tcp_flags & TCP_SYN;
		if (event->sets_replied)
			entry->ack = sequence + 1;
		return false;
	}

	bool is_short = event->tcp_flags & TCP_ACK &&
			entry->ack - ack - 1 < proxy_header_size(entry->flow.ipv6);

	if ((event->tcp_flags & (TCP_SYN | TCP_RST | TCP_ACK)) == TCP_ACK) {
		event->sets_replied = is_short;
		event->proves_handshake = ack - entry->ack <= 0x1ffff;
		if (event->proves_handshake)
			entry->ack = ack;
	}
	return is_short;
}

/* Ages the entry by a packet from its backend. Returns whether that must be given to raise_ack().
 */
INLINE bool see_reply(struct frame frame, const struct root *root, struct cpu *cpu,
		      const struct packet *packet, const struct rule *rule, struct entry *entry,
		      union entry_state state)
{
	if (!has_transport_header(packet) ||
	    likely(renew(root, packet, rule, entry, state, cpu->tick)))
		return false;

	struct flow_event *event =
		new_event(cpu, packet, timeout_of(root, rule, packet, state), rule->flags, true);
	const struct tcp *tcp = header_at(struct tcp, frame, packet->l4);
	bool is_short = tcp && packet->flow.protocol == IPPROTO_TCP &&
			!(state.flags & ENTRY_ESTABLISHED) &&
			see_handshake(event, entry, bpf_ntohl(tcp->sequence), bpf_ntohl(tcp->ack));

	age(entry, state, event);
	return is_short;
}

/* The sequence number after the segment's data. */
INLINE __u32 segment_end(const struct packet *packet, const struct tcp *tcp)
{
	return bpf_ntohl(tcp->sequence) + packet_end(packet) - packet->l4 - (tcp->words >> 4) * 4;
}

/* Keeps the client's next sequence number. A retransmission does not turn it back, but any number
 * that is far off replaces it, so that a forged one does not last. */
INLINE void follow_sequence(struct entry *entry, __u32 end)
{
	if (entry->ack - end > 1 << 24)
		entry->ack = end;
}

/* A backend ignores a RST at any but the next sequence number (RFC 5961), and so must the entry
 * (RFC 7857). */
INLINE bool is_stray_reset(const struct packet *packet, const struct tcp *tcp,
			   const struct entry *entry)
{
	return packet->tcp_flags & TCP_RST && bpf_ntohl(tcp->sequence) != entry->ack &&
	       segment_end(packet, tcp) != entry->ack;
}

/* For a client's packet that renew() has left. Returns false if the entry has ended meanwhile. */
GLOBAL_FUNC int see_change(struct xdp_md *context, const struct root *root, struct cpu *cpu,
			   struct entry *entry, __u64 state_word)
{
	if (!root || !cpu || !entry)
		return false;

	const struct packet *packet = &cpu->packet;
	const struct rule *rule = rule_at(root, packet->rule);
	union entry_state state = { .word = state_word };
	struct flow_event *event =
		new_event(cpu, packet, timeout_of(root, rule, packet, state), rule->flags, false);
	const struct tcp *tcp = header_at(struct tcp, frame_of(context), packet->l4);

	if (!tcp || packet->flow.protocol != IPPROTO_TCP)
		return age(entry, state, event);
	if (!(state.flags & ENTRY_ESTABLISHED) && rule->flags & RULE_PROXY_PROTOCOL) {
		if (!age(entry, state, event))
			return false;
		add_proxy_header(context, root, cpu, entry);
		return true;
	}
	if (!(state.flags & ENTRY_ESTABLISHED)) {
		/* With TCP Fast Open the client may acknowledge data too. */
		event->proves_handshake = packet->tcp_flags & TCP_ACK &&
					  state.flags & ENTRY_REPLIED &&
					  bpf_ntohl(tcp->ack) - entry->ack <= 0xffff;
		if (event->proves_handshake)
			entry->ack = segment_end(packet, tcp);
	} else if (!(state.flags & ENTRY_CLIENT_FIN)) {
		if (is_stray_reset(packet, tcp, entry) || packet->tcp_flags & TCP_SYN)
			return true;
		if (packet->tcp_flags & TCP_FIN && state.flags & ENTRY_BACKEND_FIN)
			entry->ack = read_stamp(context, cpu);
		else
			follow_sequence(entry,
					segment_end(packet, tcp) + (packet->tcp_flags & TCP_FIN));
	}
	return age(entry, state, event);
}

/* Notes where a client's packet came from, and tries renew(). Returns whether that dealt with it.
 */
INLINE bool renew_by_request(struct frame frame, const struct root *root,
			     const struct packet *packet, const struct rule *rule,
			     struct entry *entry, union entry_state state, __u32 now)
{
	const struct ethernet *ethernet = header_at(struct ethernet, frame, 0);

	if (!has_transport_header(packet) || !ethernet)
		return true;

	__u64 hop = *(const __u64 *)ethernet->source << 16 >> 16 | (__u64)packet->vlan << 48;

	if (unlikely(entry->last_hop.word != hop || entry->interface != this_interface) &&
	    !(packet->tcp_flags & TCP_RST)) {
		entry->last_hop.word = hop;
		entry->interface = this_interface;
	}
	if (unlikely(!renew(root, packet, rule, entry, state, now)))
		return false;
	if (packet->flow.protocol == IPPROTO_TCP) {
		const struct tcp *tcp = header_at(struct tcp, frame, packet->l4);

		if (tcp)
			follow_sequence(entry, segment_end(packet, tcp));
	}
	return true;
}

/* Ages the entry by a packet from its client. Returns false if the entry has ended meanwhile. */
INLINE bool see_request(struct xdp_md *context, const struct root *root, struct cpu *cpu,
			const struct rule *rule, struct entry *entry, union entry_state state)
{
	return renew_by_request(frame_of(context), root, &cpu->packet, rule, entry, state,
				cpu->tick) ||
	       see_change(context, root, cpu, entry, state.word);
}
