/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What a rule that inspects its packets does before a backend is picked. */
#pragma once

#include "quic.h"
#include "rate_limit.h"
#include "sources.h"

/* Returns why the packet is dropped, if it is. It may choose its backend. NAT limits the rate and
 * reads connection IDs later, when it knows whether the flow is new. */
GLOBAL_FUNC int admit(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return DROP_NOT_ALLOWED;

	const struct packet *packet = &cpu->packet;
	const struct rule *rule = rule_at(root, packet->rule);
	enum drop_reason refusal = check_source(root, rule, &packet->flow);

	if (refusal || rule->forward == FORWARD_NAT)
		return refusal;
	if (rule->inspects & INSPECT_SERVER_ID) {
		steer_by_server_id(context, root, cpu);
		if (packet->choice && !is_long_header(head_of(cpu)))
			return DROP_NONE;
	}
	if (!may_open(rule, packet))
		return DROP_NONE;
	return (is_syn(packet) ? is_within_rate(root, packet, true) : admits_datagram(root, cpu))
		       ? DROP_NONE
		       : DROP_RATE_LIMITED;
}
