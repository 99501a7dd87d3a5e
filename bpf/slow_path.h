/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Sorts out the packets that are not plain: tags, options, fragments, ICMP, bad headers, and any
 * packet while tracing. */
#pragma once

#include "answer.h"
#include "fragments.h"
#include "split_frames.h"
#include "trace.h"

/* The packet goes on to its rule, or to be matched as a NAT reply if it has none. */
enum { SERVE = -1 };

/* A packet whose ports cannot be read may be a service's or the host's. */
INLINE int classify_portless(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	struct packet *packet = &cpu->packet;
	const struct listener_slot *vip = find_vip(root, &packet->flow);
	bool udp = packet->flow.protocol == IPPROTO_UDP;

	if (!vip)
		return XDP_PASS;

	__u8 flags = udp ? vip->serves[1] : vip->serves[0];

	if (packet->kind == PACKET_PING)
		return flags & VIP_HELD_BY_HOST || packet->parse_error ? XDP_PASS
								       : answer_ping(context, cpu);

	/* A chain of headers too long to follow could hide a service's port from `allow` (RFC
	 * 7112). */
	if (packet->kind == PACKET_UNFOLLOWED)
		return drop(DROP_MALFORMED);
	if (!is_transport(packet->flow.protocol) || !(flags & VIP_SERVES))
		return XDP_PASS;
	if (packet->parse_error)
		return drop(packet->parse_error);
	if (packet->kind != PACKET_LATER_FRAGMENT)
		return XDP_PASS;
	packet->rule = udp ? vip->any_order[1] : vip->any_order[0];
	if (packet->rule)
		return SERVE;
	return flags & VIP_HELD_BY_HOST ? XDP_PASS : drop(DROP_EARLY_FRAGMENT);
}

/* Parses any packet and finds its rule. Returns SERVE, or the packet's outcome. */
GLOBAL_FUNC int classify(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return XDP_PASS;

	struct packet *packet = &cpu->packet;

	if (arrives_marked(context)) {
		cpu->captured = false;
		return judge_marked(cpu);
	}
	cpu->captured = cpu->trace_until && capture(context, cpu);

	enum pull_result pulled = pull_headers(context, root, cpu);

	parse_any(context, cpu);
	if (pulled == HEADERS_TOO_LONG)
		return drop(DROP_NO_HEADROOM);
	if (pulled == HEADERS_OF_HOST || !is_for_host(context, root))
		packet->kind = PACKET_FOREIGN;
	if (packet->kind == PACKET_FOREIGN)
		return XDP_PASS;
	if (packet->kind == PACKET_LATER_FRAGMENT && !packet->parse_error)
		recall_datagram(packet);
	if (!packet->flow.ports)
		return classify_portless(context, root, cpu);
	packet->rule = find_rule(root, &packet->flow);
	if (!packet->rule)
		return SERVE;
	if (packet->parse_error)
		return drop(packet->parse_error);

	/* An entry has room for one tag, so the replies would leave on another VLAN. */
	if (packet->vlan == VLAN_STACKED && rule_at(root, packet->rule)->forward == FORWARD_NAT)
		return drop(DROP_NO_NEXT_HOP);
	return SERVE;
}

/* What is left to do after classify(), once the packet's outcome is known. */
GLOBAL_FUNC int conclude(struct xdp_md *context, const struct root *root, struct cpu *cpu,
			 int outcome)
{
	if (!root || !cpu)
		return 0;

	const struct packet *packet = &cpu->packet;

	if (packet->kind == PACKET_FIRST_FRAGMENT && !packet->parse_error &&
	    (packet->rule || find_vip(root, &packet->flow)))
		remember_datagram(packet);
	trim_padding(context, cpu, OUTCOME_ACTION(outcome));
	if (cpu->captured)
		report(root, cpu, outcome);
	return 0;
}
