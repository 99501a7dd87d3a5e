/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The fast paths of nat and dnat. They take the packets that renew() can deal with: those of open
 * connections and of UDP sessions. */
#pragma once

#include "dsr.h"
#include "fast_path.h"
#include "nat.h"

/* Gives up early on a segment that opens or closes, so that its entry is looked up only once. */
INLINE bool peek_mid_flow(struct frame *frame, struct flow *flow, struct packet_shape shape)
{
	if (!peek_flow(frame, flow, shape))
		return false;
	if (flow->protocol != IPPROTO_TCP)
		return true;

	const struct tcp *tcp = header_at(struct tcp, *frame, plain_l4(shape));

	return tcp && likely(!(tcp->flags & (TCP_SYN | TCP_FIN | TCP_RST)));
}

INLINE void translate_plain(struct frame frame, const struct packet *packet, const struct flow *to)
{
	write_ports(frame, packet->l4, ~0U, packet->flow.ipv6, &packet->flow, to, false);
	write_addresses(frame, packet->l3, packet->flow.ipv6, to);
}

INLINE int send_plain(struct xdp_md *context, struct frame frame, const struct packet *packet,
		      struct next_hop hop)
{
	if (unlikely(hop.vlan))
		return send_l2(context, packet, packet->flow.ipv6, hop);
	write_macs(header_at(struct ethernet, frame, 0), hop);
	return transmit(hop);
}

/* Under `steer: slot` or `key`, the owner of the packet's slot, or none. */
INLINE __u32 owner_by_slot(struct frame frame, const struct root *root, const struct rule *rule,
			   const struct flow *flow, __u32 l4)
{
	int slot = flow->protocol == IPPROTO_TCP ? (int)slot_of_port(rule, flow)
						 : slot_of_single_get(frame, l4);

	return slot < 0 ? NO_BACKEND : slot_owner(root, rule, slot);
}

/* Whether the slow path has to look at the packets of a backend's flows. */
INLINE bool needs_care(const struct backend_slot *backend, __u8 protocol)
{
	__u32 leaving = protocol == IPPROTO_UDP ? BACKEND_DOWN | BACKEND_UDP_CLOSED : 0;

	return unlikely((backend->flags & (BACKEND_FAST_PATH | leaving)) != BACKEND_FAST_PATH);
}

INLINE int fast_request(struct xdp_md *context, struct frame frame, const struct root *root,
			struct cpu *cpu, struct packet *packet, struct packet_shape shape)
{
	const struct rule *rule = rule_at(root, packet->rule);
	const struct table_place *table = &root->nat.table;
	__u32 owner = NO_BACKEND;
	union entry_state state;
	struct flow to;

	if (is_resizing(table) || !peek_mid_flow(&frame, &packet->flow, shape))
		return NOT_FAST;
	if (unlikely(!has_ring(&rule->ring))) {
		owner = owner_by_slot(frame, root, rule, &packet->flow, plain_l4(shape));
		if (!owner)
			return NOT_FAST;
		if (packet->flow.protocol == IPPROTO_UDP)
			packet->flow.via = owner;
	}

	__u64 hash = table_hash(table, &packet->flow);

	compute_here(hash);
	tick_now(cpu);

	struct entry *entry = find_entry_fast(table, &packet->flow, hash, cpu, &state);

	if (unlikely(!entry || (owner && owner != state.backend)) ||
	    !parse_fast(frame, packet, shape))
		return NOT_FAST;

	const struct backend_slot *backend = backend_at(root, state.backend);

	if (needs_care(backend, packet->flow.protocol) ||
	    (packet->flow.protocol == IPPROTO_UDP && has_run_out(root, rule, state, cpu->tick)))
		return NOT_FAST;
	backend_side(&to, root, &packet->flow, backend, entry->source, entry->port);
	if (unlikely(!is_same_entry(entry, state)) ||
	    !renew_by_request(frame, root, packet, rule, entry, state, cpu->tick))
		return NOT_FAST;

	const struct path *path = likely_path(root, cpu, backend);

	if (unlikely(packet->length > path->mtu) || !spend_ttl(frame, packet->l3, shape.ipv6))
		return NOT_FAST;
	translate_plain(frame, packet, &to);
	if (packet->flow.protocol == IPPROTO_TCP && unlikely(rule->flags & RULE_SAMPLE))
		sample_request(context, frame, rule->pool, cpu, packet);

	int outcome = send_plain(context, frame, packet, hop_to_backend(backend, path));

	if (likely(is_sent(outcome)))
		count_request(cpu, rule, state.backend, packet->length);
	return outcome;
}

/* For a packet that has no rule. */
INLINE int fast_reply(struct xdp_md *context, struct frame frame, const struct root *root,
		      struct cpu *cpu, struct packet *packet, struct packet_shape shape)
{
	const struct table_place *table = &root->nat.table;
	union entry_state state;
	struct flow own, *client = shape.ipv6 ? &cpu->client : &own, to;

	if (is_resizing(table) || !peek_mid_flow(&frame, &packet->flow, shape))
		return NOT_FAST;

	struct entry *entry =
		find_reply_in(root, newest(table), &packet->flow, tick_now(cpu), client, &state);

	if (unlikely(!entry))
		return NOT_FAST;
	client->protocol = packet->flow.protocol; /* they are equal, and this may be a constant */

	const struct rule *rule = rule_at(root, guess_rule(root, client, shape.ipv6));

	if (unlikely(rule->fast_path != FAST_NAT ||
		     (client->protocol == IPPROTO_TCP &&
		      slot_has_moved(root, rule, client, state.backend))) ||
	    !parse_fast(frame, packet, shape))
		return NOT_FAST;

	union last_hop last_hop;
	struct next_hop hop = hop_to_client(root, entry, &last_hop);

	if (unlikely(!hop.ifindex || goes_by_tc(root, hop) ||
		     packet->length > interface_at(root, hop.interface)->mtu ||
		     !renew(root, packet, rule, entry, state, cpu->tick)) ||
	    !spend_ttl(frame, packet->l3, shape.ipv6))
		return NOT_FAST;
	flow_reverse(&to, client);
	translate_plain(frame, packet, &to);

	int outcome = send_plain(context, frame, packet, hop);

	if (likely(is_sent(outcome)))
		count_service(cpu, rule, REPLIES, packet->length);
	return outcome;
}
