/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The balancer's other entry points. They share its maps and its logic. */
#pragma once

#include <linux/pkt_cls.h>

#include "dsr.h"
#include "fragments.h"
#include "nat.h"
#include "sources.h"

INLINE void ask_unremembered(const struct root *root, struct packet *packet)
{
	const struct rule *rule = rule_at(root, packet->rule);
	__u32 owner = packet->owner;
	struct load_search search;
	struct flow key;

	if (packet->motion && rule->remembers & REMEMBERS_CLIENTS)
		packet->owner = ask_client(root, packet, &key);
	if (packet->owner != owner)
		packet->choice = CHOICE_CLIENT;
	if (rule->loads.bits)
		choose_by_load(root, packet, &search);
	else if (rule->forward == FORWARD_NAT)
		packet->backend = packet->owner;
	else if (packet->motion)
		choose_unremembered(root, packet, read_clock());
	packet->owner = owner;
}

/* Whether the connection ID decides, once pick() has run. */
INLINE bool ask_quic(const struct root *root, struct inquiry *inquiry, bool has_flow)
{
	struct packet *packet = &inquiry->packet;
	const struct rule *rule = rule_at(root, packet->rule);

	if (remembers_ids(rule))
		return !has_flow && recall_id(root, packet, &inquiry->quic.head);

	__u32 backend = server_named(root, rule, &inquiry->quic, read_clock());

	if (backend)
		choose(packet, backend, CHOICE_SERVER_ID);
	return backend;
}

INLINE void ask_backend(const struct root *root, struct inquiry *inquiry)
{
	struct packet *packet = &inquiry->packet;
	bool translates = rule_at(root, packet->rule)->forward == FORWARD_NAT;
	const struct table_place *table = translates ? &root->nat.table : &root->tracked;
	union entry_state state = { 0 };
	const struct entry *entry =
		table->array_count
			? find_entry(table, &packet->flow, table_hash(table, &packet->flow),
				     read_clock(), &state)
			: nullptr;

	pick(root, packet);
	if (ask_quic(root, inquiry, entry))
		return;
	if (entry && (packet->motion || translates)) {
		packet->choice = CHOICE_REMEMBERED;
		packet->backend = state.backend;
	} else {
		ask_unremembered(root, packet);
	}
}

/* For `which`. Its data is a struct inquiry. It changes nothing. */
SEC("xdp")
int ringlb_ask(struct xdp_md *context)
{
	const struct root *root = inner_element(&roots, 0, 0);
	struct inquiry inquiry;
	struct packet *packet = &inquiry.packet;

	if (!root || bpf_xdp_load_bytes(context, 0, &inquiry, sizeof(inquiry)))
		return XDP_ABORTED;
	packet->rule = find_rule(root, &packet->flow);

	const struct rule *rule = rule_at(root, packet->rule);

	packet->parse_error = check_source(root, rule, &packet->flow);
	if (!packet->parse_error && rule->rate_limit && !is_within_rate(root, packet, false))
		packet->parse_error = DROP_RATE_LIMITED;
	if (packet->rule && rule->steer != STEER_KEY)
		ask_backend(root, &inquiry);
	return bpf_xdp_store_bytes(context, 0, packet, sizeof(*packet)) ? XDP_ABORTED : XDP_PASS;
}

/* For health probes. Its data is a struct tunnel and a frame, and it returns that frame as the
 * balancer would send it. */
SEC("xdp")
int ringlb_wrap(struct xdp_md *context)
{
	struct cpu *cpu = element(&cpus, probe_cpu);

	if (!cpu || bpf_xdp_load_bytes(context, 0, &cpu->tunnel, sizeof(cpu->tunnel)) ||
	    bpf_xdp_adjust_head(context, sizeof(cpu->tunnel)))
		return XDP_ABORTED;
	parse_any(context, cpu);
	cpu->tunnel.path.interface = this_interface;
	sum_for_gue(context, cpu);
	return OUTCOME_ACTION(send_through(context, cpu));
}

GLOBAL_FUNC int parse_outgoing(struct __sk_buff *skb, struct packet *packet)
{
	if (!packet || !parse_up_to_transport(frame_of(skb), packet) || packet->parse_error ||
	    !is_transport(packet->flow.protocol))
		return false;
	if (packet->kind == PACKET_LATER_FRAGMENT)
		return recall_datagram(packet);

	const struct tcp *tcp = header_at(struct tcp, frame_of(skb), packet->l4);

	if (tcp && packet->flow.protocol == IPPROTO_TCP)
		packet->tcp_flags = tcp->flags;
	return !bpf_skb_load_bytes(skb, packet->l4, &packet->flow.ports,
				   sizeof(packet->flow.ports));
}

/* A host that forwards tells a sender on the same link to use the next router itself. Under `dnat`
 * that would teach a backend to send its replies past the balancer. */
INLINE bool is_redirect(struct frame frame, const struct packet *packet)
{
	enum { ICMP4_REDIRECT = 5, ICMP6_REDIRECT = 137 };
	const struct icmp *icmp = header_at(struct icmp, frame, packet->l4);
	bool ipv6 = packet->flow.ipv6;

	return icmp && packet->kind == PACKET_WHOLE &&
	       packet->flow.protocol == icmp_protocol(ipv6) &&
	       icmp->type == (ipv6 ? ICMP6_REDIRECT : ICMP4_REDIRECT);
}

/* XDP sees only what arrives. This sees what the host sends: the replies of NAT backends on this
 * host, which it translates, and the host's own flows. */
SEC("tc")
int ringlb_restore(struct __sk_buff *skb)
{
	const struct root *root = inner_element(&roots, 0, 0);
	struct cpu *cpu = element(&cpus, bpf_get_smp_processor_id());
	union entry_state state;

	if (!root || !cpu || !root->nat.table.array_count || skb->tc_index == SENT_BY_BALANCER)
		return TC_ACT_UNSPEC;
	if (!parse_outgoing(skb, &cpu->packet))
		return root->nat.is_gateway && is_redirect(frame_of(skb), &cpu->packet)
			       ? TC_ACT_SHOT
			       : TC_ACT_UNSPEC;

	struct packet *packet = &cpu->packet;
	struct entry *entry = match_reply(root, packet, tick_now(cpu), cpu, &state);

	if (!entry || !packet->rule || !(backend_at(root, state.backend)->flags & BACKEND_LOCAL)) {
		send_from_host(skb, root, cpu);
		return TC_ACT_UNSPEC;
	}

	const struct rule *rule = rule_at(root, packet->rule);

	if (see_reply(frame_of(skb), root, cpu, packet, rule, entry, state))
		raise_ack_in_skb(skb, packet, entry->ack);
	if (remembers_ids(rule))
		see_local_quic_reply(skb, cpu, packet);
	if (packet->kind == PACKET_FIRST_FRAGMENT)
		remember_datagram(packet);
	translate_skb(skb, packet, &cpu->translated);
	count_service(cpu, rule, REPLIES, packet->length);
	return TC_ACT_UNSPEC;
}
