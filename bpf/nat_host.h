/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Keeps the host's own flows apart from NAT's, with which they share addresses and ports.
 *
 * NAT takes no port that the host is using towards that backend. But the host knows nothing of
 * NAT's, and may take one later. So a tc program sees what the host sends, and gives such a flow an
 * entry of its own with another port, as conntrack would. XDP restores the port in its replies. */
#pragma once

#include "nat_ageing.h"
#include "translate.h"

/* Those of conntrack, whose flows some of these are. */
#define HOST_TCP_LIFE TICKS(5 * 24 * 60 * 60)
#define HOST_UDP_LIFE TICKS(120)

enum { RAW_SOCKET = 3 };

INLINE __u32 host_flow_life(const struct packet *packet)
{
	return packet->flow.protocol == IPPROTO_TCP ? HOST_TCP_LIFE : HOST_UDP_LIFE;
}

INLINE void age_host_flow(struct cpu *cpu, struct entry *entry, union entry_state state,
			  bool from_backend)
{
	const struct packet *packet = &cpu->packet;
	struct flow_event *event = new_event(cpu, packet, host_flow_life(packet), 0, from_backend);

	event->proves_handshake = from_backend;
	age(entry, state, event);
}

/* For a reply to a flow of the host's that has an entry. cpu->translated is what it becomes. */
GLOBAL_FUNC int return_to_host(struct xdp_md *context, const struct root *root, struct cpu *cpu,
			       struct entry *entry, __u64 state_word)
{
	if (!root || !cpu || !entry || cpu->packet.parse_error)
		return XDP_PASS;

	const struct packet *packet = &cpu->packet;

	if (packet->kind == PACKET_ICMP_ERROR) {
		translate_icmp_error(context, cpu, &cpu->translated);
	} else if (has_transport_header(packet)) {
		age_host_flow(cpu, entry, (union entry_state){ .word = state_word }, true);
		if (packet->unfinished)
			finish_checksum(context, root, cpu, false);
		write_ports(frame_of(context), packet->l4, packet_end(packet), packet->flow.ipv6,
			    &packet->flow, &cpu->translated, packet->unfinished);
	}
	return XDP_PASS;
}

GLOBAL_FUNC int is_source_numbered(const struct root *root, __u32 number,
				   const struct address *address)
{
	return root && address &&
	       address_equal(&root->nat.sources[within(number, SOURCE_SLOTS)], address);
}

GLOBAL_FUNC int is_nat_source(const struct root *root, const struct address *address)
{
	for (__u32 i = 0; root && i < SOURCE_SLOTS && i < READ_ONCE(root->source_count); i++)
		if (is_source_numbered(root, i, address))
			return true;
	return false;
}

/* For cpu->packet, which the host forwards. cpu->translated has the flow of its replies. */
GLOBAL_FUNC int note_masqueraded(const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu || !is_nat_source(root, &cpu->packet.flow.source))
		return 0;

	const struct packet *packet = &cpu->packet;
	__u64 key = table_hash(&root->nat.table, &cpu->translated);
	__u32 *known = bpf_map_lookup_elem(&masqueraded, &key);
	__u32 deadline = cpu->tick + (packet->tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST)
					      ? HOST_UDP_LIFE
					      : host_flow_life(packet));

	/* An odd deadline marks a closed connection, which its last ACK must not renew. */
	if (!known || is_syn(packet))
		bpf_map_update_elem(&masqueraded, &key, &(__u32){ deadline & ~1U }, BPF_ANY);
	else if (!(*known & 1))
		*known = (deadline & ~1U) | !!(packet->tcp_flags & (TCP_FIN | TCP_RST));
	return 0;
}

GLOBAL_FUNC int open_host_flow(struct __sk_buff *skb, const struct root *root, struct cpu *cpu)
{
	return root && cpu ? open_entry(skb, true, root, cpu) : DROP_NAT_FULL;
}

/* The controller's resets come from raw sockets, in the name of NAT's own flows. */
INLINE bool is_from_raw_socket(struct __sk_buff *skb)
{
	struct bpf_sock *socket = skb->sk;

	socket = socket ? bpf_sk_fullsock(socket) : nullptr;
	return socket && socket->type == RAW_SOCKET;
}

/* Gives the flow of cpu->packet an entry if NAT would take its replies. Returns whether it did. */
GLOBAL_FUNC int settle_conflict(struct __sk_buff *skb, const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return false;

	struct packet *packet = &cpu->packet;
	union entry_state state;

	flow_reverse(&cpu->translated, &packet->flow);
	cpu->translated.via = 0;

	struct entry *holder =
		packet->flow.protocol == IPPROTO_UDP || is_syn(packet)
			? find_reply(root, &cpu->translated, cpu->tick, &cpu->client, &state)
			: nullptr;

	if (!holder) {
		if (skb->ingress_ifindex)
			note_masqueraded(root, cpu);
		return false;
	}
	if (is_from_raw_socket(skb))
		return false;
	packet->backend = state.backend;
	opening_of(cpu)->search =
		(struct port_search){ .now = cpu->tick,
				      .wish = { .source = holder->source, .keeps_source = true } };
	if (!open_host_flow(skb, root, cpu))
		return true;

	/* With no port to spare, the host's flow comes first. */
	state = state_of(holder);
	if (holder->port == packet->flow.source_port && end_entry(holder, state) &&
	    owes_resets(holder, state))
		notify_controller(holder, state);
	return false;
}

/* If the flow of cpu->packet has an entry, this changes the packet's port, and returns true. */
GLOBAL_FUNC int follow_host_entry(struct __sk_buff *skb, const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return false;

	const struct packet *packet = &cpu->packet;
	const struct table_place *table = &root->nat.table;
	union entry_state state;
	struct entry *entry = find_entry(table, &packet->flow, table_hash(table, &packet->flow),
					 cpu->tick, &state);

	if (!entry ||
	    (is_syn(packet) && state.flags & ENTRY_ESTABLISHED && end_entry(entry, state)))
		return false;
	cpu->translated = packet->flow;
	cpu->translated.source_port = entry->port;
	age_host_flow(cpu, entry, state, false);
	translate_skb(skb, packet, &cpu->translated);
	return true;
}

/* For a packet that the host sends or forwards, in cpu->packet. */
INLINE void send_from_host(struct __sk_buff *skb, const struct root *root, struct cpu *cpu)
{
	cpu->packet.flow.via = VIA_HOST;
	if (has_transport_header(&cpu->packet) && !follow_host_entry(skb, root, cpu) &&
	    settle_conflict(skb, root, cpu))
		follow_host_entry(skb, root, cpu);
}
