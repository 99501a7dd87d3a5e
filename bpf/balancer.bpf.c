/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The balancer: parse, match, pick, forward. docs/architecture.md shows the way of a packet.
 *
 * A packet's rule names a fast path for it to try. The slow path takes whatever those leave. */
#include "admit.h"
#include "aux_progs.h"
#include "fast_direct.h"
#include "fast_nat.h"
#include "move.h"
#include "slow_path.h"
#include "tc_send.h"

/* IPv4 has a copy of each fast path for each protocol, and keeps the packet in registers. */
INLINE int take_path(fast_path_function *path, struct xdp_md *context, const struct root *root,
		     struct cpu *cpu, __u32 rule, const struct flow *flow)
{
	struct frame frame = frame_of(context);
	struct packet packet = { .rule = rule };

	if (flow->ipv6) {
		cpu->packet = packet;
		return path(context, frame, root, cpu, &cpu->packet, (struct packet_shape){ true });
	}
	if (flow->protocol == IPPROTO_TCP)
		return path(context, frame, root, cpu, &packet,
			    (struct packet_shape){ false, IPPROTO_TCP });
	return path(context, frame, root, cpu, &packet,
		    (struct packet_shape){ false, IPPROTO_UDP });
}

INLINE int serve_fast(struct xdp_md *context, const struct root *root, struct cpu *cpu,
		      struct frame frame, bool ipv6)
{
	struct flow flow = { 0 };

	if (unlikely(!peek_flow(&frame, &flow, (struct packet_shape){ ipv6 })))
		return NOT_FAST;

	__u32 number = guess_rule(root, &flow, ipv6);
	const struct rule *rule = rule_at(root, number);

	if (!number)
		return root->nat.table.array_count && is_transport(flow.protocol)
			       ? take_path(fast_reply, context, root, cpu, number, &flow)
			       : NOT_FAST;
	if (unlikely(rule->inspects & INSPECT_SOURCE)) {
		int outcome = check_source_fast(context, root, rule, flow.source, ipv6);

		if (unlikely(outcome))
			return outcome;
	}
	if (likely(rule->fast_path == FAST_BARE_IPIP))
		return fast_bare_ipip(context, frame, root, cpu, rule, ipv6);
	if (rule->fast_path == FAST_NAT)
		return take_path(fast_request, context, root, cpu, number, &flow);
	return rule->fast_path ? take_path(fast_direct, context, root, cpu, number, &flow)
			       : NOT_FAST;
}

/* The frame's header, unless only classify() can tell what to do with it. */
INLINE const struct ethernet *plain_link_header(struct frame frame, const struct root *root,
						const struct cpu *cpu)
{
	const struct ethernet *ethernet = header_at(struct ethernet, frame, 0);

	return likely(ethernet && !cpu->trace_until && is_for_interface(root, ethernet)) ? ethernet
											 : nullptr;
}

INLINE bool take_plain(struct frame frame, const struct root *root, struct packet *packet,
		       bool ipv6)
{
	*packet = (struct packet){ 0 };
	if (!parse_plain(frame, packet, (struct packet_shape){ ipv6 }))
		return false;
	packet->rule = guess_rule(root, &packet->flow, ipv6);
	return true;
}

/* If the packet is plain, fills in cpu->packet at a fraction of the cost of classify(). */
GLOBAL_FUNC int classify_plain(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	struct frame frame = frame_of(context);
	const struct ethernet *ethernet =
		root && cpu ? plain_link_header(frame, root, cpu) : nullptr;

	if (!ethernet)
		return false;
	if (ethernet->type == ethernet_type(false))
		return take_plain(frame, root, &cpu->packet, false);
	return ethernet->type == ethernet_type(true) && take_plain(frame, root, &cpu->packet, true);
}

INLINE int serve(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	struct packet *packet = &cpu->packet;

	/* The packet is a NAT reply, or for a listener that guess_rule() missed, or the host's. */
	if (!packet->rule) {
		int outcome =
			root->nat.table.array_count ? serve_reply(context, root, cpu) : XDP_PASS;

		if (outcome != XDP_PASS)
			return outcome;
		packet->rule = find_rule(root, &packet->flow);
		if (!packet->rule)
			return XDP_PASS;
	}

	const struct rule *rule = rule_at(root, packet->rule);
	enum drop_reason refusal = rule->inspects ? admit(context, root, cpu) : DROP_NONE;

	if (refusal)
		return drop(refusal);
	return rule->forward == FORWARD_NAT ? serve_nat(context, root, cpu)
					    : serve_dsr(context, root, cpu);
}

INLINE int serve_slowly(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	bool plain = classify_plain(context, root, cpu);
	int outcome = plain ? SERVE : classify(context, root, cpu);

	if (outcome == SERVE)
		outcome = serve(context, root, cpu);
	if (!plain)
		conclude(context, root, cpu, outcome);
	return outcome;
}

/* Many kernels do not wake a veth's peer after XDP_TX unless it runs XDP too, so the frame waits
 * for the next one. A redirect does wake it, but Linux 6.1 cannot redirect a frame of several
 * buffers. */
GLOBAL_FUNC int send_back_waking(struct xdp_md *context, const struct root *root)
{
	struct frame frame = frame_of(context);

	if (!root || interface_at(root, this_interface)->generic ||
	    context->ingress_ifindex != interface_at(root, this_interface)->ifindex ||
	    (__u64)(frame.end - frame.start) != bpf_xdp_get_buff_len(context))
		return XDP_TX;
	return (int)bpf_redirect(context->ingress_ifindex, 0);
}

SEC("xdp.frags")
int ringlb_balance(struct xdp_md *context)
{
	const struct root *root = inner_element(&roots, 0, 0);
	struct cpu *cpu = element(&cpus, bpf_get_smp_processor_id());

	if (unlikely(!root || !cpu))
		return XDP_PASS;

	struct frame frame = frame_of(context);
	const struct ethernet *ethernet = plain_link_header(frame, root, cpu);
	int outcome = NOT_FAST;

	if (likely(ethernet && ethernet->type == ethernet_type(false)))
		outcome = serve_fast(context, root, cpu, frame, false);
	else if (ethernet && ethernet->type == ethernet_type(true))
		outcome = serve_fast(context, root, cpu, frame, true);
	if (unlikely(outcome == NOT_FAST))
		outcome = serve_slowly(context, root, cpu);
	if (unlikely(OUTCOME_REASON(outcome)))
		cpu->drops[within(OUTCOME_REASON(outcome), COUNTER_SLOTS)]++;
	if (unlikely(must_wake_peer) && OUTCOME_ACTION(outcome) == XDP_TX)
		return send_back_waking(context, root);
	return OUTCOME_ACTION(outcome);
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
