/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The balancer's other entry points. They share its maps and its logic. */
#pragma once

#include <linux/pkt_cls.h>

#include "dsr.h"
#include "fragments.h"
#include "nat.h"

INLINE void ask_unremembered(const struct root *root, struct packet *packet)
{
	const struct rule *rule = rule_at(root, packet->rule);
	__u32 owner = packet->owner;
	struct flow key;

	if (!packet->motion)
		return;
	if (rule->remembers & REMEMBERS_CLIENTS)
		packet->owner = ask_client(root, packet, &key);
	if (packet->owner != owner)
		packet->choice = CHOICE_CLIENT;
	if (rule->forward == FORWARD_NAT)
		packet->backend = packet->owner;
	else
		choose_unremembered(root, packet, read_clock());
	packet->owner = owner;
}

/* For `which`. Its data is a struct packet with a flow, and it fills in the rest. It changes
 * nothing. */
SEC("xdp")
int ringlb_ask(struct xdp_md *context)
{
	const struct root *root = inner_element(&roots, 0, 0);
	struct packet packet;

	if (!root || bpf_xdp_load_bytes(context, 0, &packet, sizeof(packet)))
		return XDP_ABORTED;
	packet.rule = find_rule(root, &packet.flow);

	const struct rule *rule = rule_at(root, packet.rule);
	const struct table_place *table =
		rule->forward == FORWARD_NAT ? &root->nat.table : &root->tracked;

	packet.parse_error = check_source(root, rule, &packet.flow);
	if (packet.rule && !packet.parse_error && rule->steer != STEER_KEY) {
		union entry_state state;
		const struct entry *entry =
			table->array_count
				? find_entry(table, &packet.flow, table_hash(table, &packet.flow),
					     read_clock(), &state)
				: nullptr;

		pick(root, &packet);
		if (entry && (packet.motion || rule->forward == FORWARD_NAT)) {
			packet.choice = CHOICE_REMEMBERED;
			packet.backend = state.backend;
		} else {
			ask_unremembered(root, &packet);
		}
	}
	return bpf_xdp_store_bytes(context, 0, &packet, sizeof(packet)) ? XDP_ABORTED : XDP_PASS;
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

/* XDP sees only what arrives. This sees what the host sends: the replies of NAT backends on this
 * host, which it translates, and the host's own flows. */
SEC("tc")
int ringlb_restore(struct __sk_buff *skb)
{
	const struct root *root = inner_element(&roots, 0, 0);
	struct cpu *cpu = element(&cpus, bpf_get_smp_processor_id());
	union entry_state state;

	if (!root || !cpu || !root->nat.table.array_count || skb->tc_index == SENT_BY_BALANCER ||
	    !parse_outgoing(skb, &cpu->packet))
		return TC_ACT_UNSPEC;

	struct packet *packet = &cpu->packet;
	struct entry *entry = match_reply(root, packet, tick_now(cpu), cpu, &state);

	if (!entry || !packet->rule || !(backend_at(root, state.backend)->flags & BACKEND_LOCAL)) {
		send_from_host(skb, root, cpu);
		return TC_ACT_UNSPEC;
	}

	const struct rule *rule = rule_at(root, packet->rule);

	see_reply(frame_of(skb), root, cpu, packet, rule, entry, state);
	if (packet->kind == PACKET_FIRST_FRAGMENT)
		remember_datagram(packet);
	translate_skb(skb, packet, &cpu->translated);
	count_reply(cpu, rule, packet->length);
	return TC_ACT_UNSPEC;
}
