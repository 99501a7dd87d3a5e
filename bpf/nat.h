/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Full NAT, in both directions. */
#pragma once

#include "answer.h"
#include "clients.h"
#include "least.h"
#include "memcached.h"
#include "nat_host.h"
#include "quic_nat.h"
#include "rate_limit.h"
#include "resp.h"
#include "translate.h"

enum { NEEDS_ENTRY = -1 };

/* Sends the packet to the hop in cpu->tunnel, through tc. */
GLOBAL_FUNC int send_translated_by_tc(struct xdp_md *context, const struct root *root,
				      struct cpu *cpu)
{
	if (!root || !cpu)
		return XDP_ABORTED;

	const struct packet *packet = &cpu->packet;
	const struct tunnel *tunnel = &cpu->tunnel;

	if (may_be_batch(root, packet))
		return defer_to_tc(context, cpu);
	translate(context, root, cpu, &cpu->translated, true);
	if (!relink(context, packet->l3, hop_to_backend(&tunnel->backend, &tunnel->path), 0,
		    packet->flow.ipv6))
		return drop(DROP_NO_HEADROOM);
	return send_by_tc(context, cpu,
			  packet->choice == CHOICE_NAT_REPLY
				  ? interface_exit(tunnel->path.interface)
				  : packet->backend);
}

INLINE void note_hop(struct tunnel *tunnel, const struct next_hop *hop, __u32 mtu)
{
	tunnel->forward = FORWARD_NAT;
	copy_mac(tunnel->backend.mac, hop->to);
	copy_mac(tunnel->path.mac, hop->from);
	tunnel->path.vlan = hop->vlan;
	tunnel->path.interface = hop->interface;
	tunnel->path.ifindex = hop->ifindex;
	tunnel->path.mtu = mtu;
}

/* With no hop, the packet is for a backend on this host. */
INLINE int send_translated(struct xdp_md *context, const struct root *root, struct cpu *cpu,
			   const struct next_hop *hop, __u32 mtu)
{
	const struct packet *packet = &cpu->packet;

	if (hop) {
		int outcome =
			hop->ifindex ? check_size(context, root, cpu, mtu) : drop(DROP_NO_NEXT_HOP);

		if (unlikely(outcome))
			return outcome;
		if (!spend_ttl(frame_of(context), packet->l3, packet->flow.ipv6))
			return answer_error(context, cpu, DROP_TTL_EXPIRED, 0);
	}
	if (unlikely(packet->kind == PACKET_ICMP_ERROR))
		translate_icmp_error(context, cpu, &cpu->translated);
	if (hop && goes_by_tc(root, *hop)) {
		note_hop(&cpu->tunnel, hop, mtu);
		return send_translated_by_tc(context, root, cpu);
	}
	translate(context, root, cpu, &cpu->translated, false);
	if (!hop)
		return XDP_PASS;
	return relink(context, packet->l3, *hop, 0, packet->flow.ipv6) ? transmit(*hop)
								       : drop(DROP_NO_HEADROOM);
}

INLINE bool slot_has_moved(const struct root *root, const struct rule *rule,
			   const struct flow *flow, __u32 backend)
{
	return rule->steer == STEER_SLOT &&
	       slot_owner(root, rule, slot_of_port(rule, flow)) != backend;
}

/* Resets the side that sent the packet. The entry lingers, so that the other side learns it too. */
INLINE int reset_sender(struct xdp_md *context, struct cpu *cpu, const struct rule *rule,
			struct entry *entry, union entry_state state, __u32 now)
{
	const struct packet *packet = &cpu->packet;
	union entry_state next = entry_reset(state.flags) ? state : marked_as_reset(state, now);

	if (packet->tcp_flags & TCP_RST)
		next.flags &= packet->choice == CHOICE_NAT_REPLY ? ~ENTRY_BACKEND_UNCONFIRMED
								 : ~ENTRY_CLIENT_UNCONFIRMED;
	swap_state(entry, state, next);
	return answer_reset(context, cpu,
			    rule->steer == STEER_SLOT ? DROP_SLOT_MOVED : DROP_NAT_NO_FLOW);
}

INLINE bool was_reset(const struct packet *packet, union entry_state state)
{
	return entry_reset(state.flags) && packet->flow.protocol == IPPROTO_TCP;
}

/* Whether the packet starts a new flow in the place of the one that its entry is for. */
INLINE bool starts_new_flow(const struct root *root, const struct rule *rule,
			    const struct packet *packet, union entry_state state, __u32 now)
{
	if (packet->flow.protocol == IPPROTO_UDP)
		return has_transport_header(packet) &&
		       (rule->steer == STEER_KEY ? state.backend != packet->owner
						 : udp_must_leave(root, rule, state.backend) ||
							   has_run_out(root, rule, state, now));
	return is_syn(packet) && (entry_closed(state.flags) || state.flags & ENTRY_CLIENT_FIN ||
				  is_down(root, state.backend) ||
				  slot_has_moved(root, rule, &packet->flow, state.backend));
}

/* Returns whether the flow needs a new entry. The old one stays until the new backend is picked. */
INLINE bool replace_entry(struct cpu *cpu, struct entry *entry, union entry_state state)
{
	const struct packet *packet = &cpu->packet;

	if (!packet->choice)
		return true;

	if (state.backend == packet->owner) {
		const __u32 past_opening = ENTRY_ESTABLISHED | ENTRY_CLIENT_FIN |
					   ENTRY_BACKEND_FIN | ENTRY_BACKEND_RST;

		/* When every backend is down, the ring names the same one again. And a backend that
		 * has the port in TIME_WAIT may answer a SYN with an old ACK: the client's RST then
		 * frees that very port for its next SYN (RFC 9293, 3.5.1). */
		if (packet->flow.protocol == IPPROTO_UDP || !(state.flags & past_opening))
			return false;

		/* Ending the entry forgets the TIME_WAIT, which this client's SYN is fit to end. */
		if (is_in_time_wait(state.flags))
			cpu->last_port = (struct port_wish){ entry->port, entry->source };
	}
	end_entry(entry, state);
	return true;
}

/* Finds the flow's entry and ages it. Returns 0 and sets `to`, or the packet's outcome. */
INLINE int enter_flow(struct xdp_md *context, const struct root *root, struct cpu *cpu,
		      const struct rule *rule, struct flow *to)
{
	struct packet *packet = &cpu->packet;
	__u64 hash = table_hash(&root->nat.table, &packet->flow);
	__u32 now = tick_now(cpu);
	union entry_state state;
	struct entry *entry = find_entry(&root->nat.table, &packet->flow, hash, now, &state);

	if (unlikely(!entry || (starts_new_flow(root, rule, packet, state, now) &&
				replace_entry(cpu, entry, state))))
		return NEEDS_ENTRY;
	packet->backend = state.backend;
	if (unlikely(was_reset(packet, state) ||
		     slot_has_moved(root, rule, &packet->flow, state.backend)))
		return reset_sender(context, cpu, rule, entry, state, now);
	backend_side(to, root, &packet->flow, backend_at(root, state.backend), entry->source,
		     entry->port);
	if (!is_same_entry(entry, state) || !see_request(context, root, cpu, rule, entry, state))
		return NEEDS_ENTRY;
	packet->choice = packet->choice ?: CHOICE_REMEMBERED;
	return 0;
}

GLOBAL_FUNC int forward_request(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return XDP_ABORTED;

	struct packet *packet = &cpu->packet;
	const struct rule *rule = rule_at(root, packet->rule);
	int outcome = enter_flow(context, root, cpu, rule, &cpu->translated);

	if (unlikely(outcome))
		return outcome;
	if (rule->flags & RULE_SAMPLE && packet->kind == PACKET_WHOLE)
		sample_request(context, frame_of(context), rule->pool, cpu, packet);

	const struct backend_slot *backend = backend_at(root, packet->backend);
	const struct path *path = path_to(root, backend);
	struct next_hop hop = hop_to_backend(backend, path);

	if (unlikely(backend->flags & BACKEND_LOCAL))
		outcome = send_translated(context, root, cpu, nullptr, 0);
	else
		outcome = send_translated(context, root, cpu, &hop, path->mtu);
	if (is_sent(outcome))
		count_request(cpu, rule, packet->backend, packet->length);
	return outcome;
}

INLINE int serve_nat(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	struct packet *packet = &cpu->packet;
	const struct rule *rule = rule_at(root, packet->rule);

	if (unlikely(rule->remembers & REMEMBERS_CLIENTS))
		keep_nat_client(root, cpu);
	if (rule->steer == STEER_QUIC)
		steer_by_quic(context, root, cpu);

	int outcome = rule->steer == STEER_KEY ? steer_by_key(context, root, cpu) : 0;

	if (!outcome)
		outcome = forward_request(context, root, cpu);

	/* A reply on another CPU can end a new entry before the request has used it. */
	for (int i = 0; i < 4 && unlikely(outcome == NEEDS_ENTRY); i++) {
		if (!has_transport_header(packet) ||
		    (packet->flow.protocol == IPPROTO_TCP && !is_syn(packet)))
			return answer_reset(context, cpu, DROP_NAT_NO_FLOW);
		if (!i && rule->rate_limit && !is_within_rate(root, packet, true))
			return drop(DROP_RATE_LIMITED);
		if (!packet->choice)
			pick(root, packet);
		packet->backend = packet->owner;

		int reason = open_flow_by_load(context, root, cpu, rule);

		if (reason == DROP_BACKENDS_FULL)
			return refuse_as_full(context, cpu);
		/* A cluster's slot will have an owner again in a moment, so its client had better
		 * retry. */
		if (reason == DROP_NO_BACKEND && rule->steer != STEER_SLOT)
			return answer_refusal(context, cpu);
		outcome = reason ? drop(reason) : forward_request(context, root, cpu);
	}
	return outcome == NEEDS_ENTRY ? drop(DROP_NAT_FULL) : outcome;
}

/* The entry that the packet is a reply in, while its service lasts. Sets the flow that it becomes,
 * and its rule, which is none if the flow is the host's own. */
INLINE struct entry *match_reply(const struct root *root, struct packet *packet, __u32 now,
				 struct cpu *cpu, union entry_state *state)
{
	struct flow *client = &cpu->client;
	struct entry *entry = find_reply(root, &packet->flow, now, client, state);

	if (!entry)
		return nullptr;
	flow_reverse(&cpu->translated, client);
	packet->rule = find_rule(root, client);
	if (unlikely(!packet->rule || rule_at(root, packet->rule)->forward != FORWARD_NAT)) {
		packet->rule = NO_RULE;
		return client->via == VIA_HOST ? entry : nullptr;
	}
	packet->choice = CHOICE_NAT_REPLY;
	packet->backend = state->backend;
	packet->position = slot_of_port(rule_at(root, packet->rule), client);
	return entry;
}

/* Tells the controller if the ICMP error in hand says that the backend's UDP port is closed. */
GLOBAL_FUNC int see_error(struct xdp_md *context, const struct root *root, struct cpu *cpu,
			  const struct entry *entry)
{
	if (!root || !cpu || !entry)
		return 0;

	const struct packet *packet = &cpu->packet;
	const struct icmp *icmp = header_at(struct icmp, frame_of(context), packet->l4);
	struct icmp refusal = error_for(DROP_NO_BACKEND, packet->flow.ipv6, 0);

	if (icmp && icmp->type == refusal.type && icmp->code == refusal.code &&
	    packet->flow.protocol == IPPROTO_UDP &&
	    !(backend_at(root, packet->backend)->flags & BACKEND_UDP_CLOSED))
		notify_controller(entry, state_of(entry));
	return 0;
}

/* `last_hop` is where the result keeps the client's neighbour. */
INLINE struct next_hop hop_to_client(const struct root *root, const struct entry *entry,
				     union last_hop *last_hop)
{
	__u32 slot = entry->interface;
	const struct interface *interface = interface_at(root, slot);

	last_hop->word = READ_ONCE(entry->last_hop.word);
	return (struct next_hop){ last_hop->mac, interface->mac,     last_hop->vlan,
				  slot,		 interface->ifindex, interface->refuses_frames };
}

/* For a packet that is for no service. Unless it is a backend's reply, it is the host's. */
GLOBAL_FUNC int serve_reply(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return XDP_PASS;

	struct packet *packet = &cpu->packet;
	union entry_state state;
	__u32 now = tick_now(cpu);
	struct entry *entry = match_reply(root, packet, now, cpu, &state);

	if (!entry)
		return XDP_PASS;
	if (unlikely(!packet->rule))
		return return_to_host(context, root, cpu, entry, state.word);
	if (unlikely(packet->parse_error))
		return drop(packet->parse_error);
	if (remembers_ids(rule_at(root, packet->rule)))
		see_quic_reply(context, cpu);

	const struct rule *rule = rule_at(root, packet->rule);
	union last_hop last_hop;
	struct next_hop hop = hop_to_client(root, entry, &last_hop);
	const struct interface *interface = interface_at(root, hop.interface);

	if (unlikely(was_reset(packet, state) ||
		     (rule->steer == STEER_SLOT &&
		      slot_owner(root, rule, packet->position) != state.backend)))
		return reset_sender(context, cpu, rule, entry, state, now);

	/* A reply that does not fit has not been given, so it must not end the entry. One that
	 * did not fit its own link is a batch. */
	if (unlikely(packet->kind == PACKET_ICMP_ERROR))
		see_error(context, root, cpu, entry);
	else if ((packet->length <= interface->mtu || packet->flow.protocol == IPPROTO_TCP ||
		  packet->length > interface_at(root, this_interface)->mtu) &&
		 unlikely(see_reply(frame_of(context), root, cpu, packet, rule, entry, state)))
		raise_ack(context, cpu, entry->ack);

	int outcome = send_translated(context, root, cpu, &hop, interface->mtu);

	if (is_sent(outcome))
		count_service(cpu, rule, REPLIES, packet->length);
	return outcome;
}
