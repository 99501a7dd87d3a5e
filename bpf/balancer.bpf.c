/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The balancer: parse, match, pick, forward. docs/architecture.md shows the way of a packet.
 *
 * A call costs as much as a tenth of a packet, so the common case is inlined here once for each
 * family. At the first thing that is not common, it hands over what it knows. */
#include "admit.h"
#include "aux_progs.h"
#include "dsr.h"
#include "move.h"
#include "nat.h"
#include "slow_path.h"
#include "tc_send.h"

/* Besides an outcome, or SERVE with cpu->packet filled in, the fast path can end like this. */
enum { START_OVER = -2 };

/* Most backends share a path, so this reads the one that this CPU used last, and corrects it if
 * need be. The CPU can then load the path before the ring's search has named the backend. */
INLINE const struct path *likely_path(const struct root *root, struct cpu *cpu,
				      const struct backend_slot *backend)
{
	if (unlikely(backend->path != READ_ONCE(cpu->last_path)))
		cpu->last_path = backend->path;
	return &root->paths[within(READ_ONCE(cpu->last_path), PATH_SLOTS)];
}

INLINE int send_fast(struct xdp_md *context, const struct root *root, struct cpu *cpu,
		     const struct packet *packet, const struct rule *rule, bool ipv6,
		     enum forward forward, __u32 other)
{
	const struct backend_slot *backend = backend_at(root, packet->backend);
	const struct path *path = likely_path(root, cpu, backend);
	struct next_hop hop = hop_to_backend(backend, path);
	bool outer_ipv6 = backend->flags & BACKEND_IPV6;
	int outcome;

	if (unlikely(!(backend->flags & BACKEND_FAST_PATH) ||
		     (forward == FORWARD_GUE && outer_ipv6) ||
		     packet->length + tunnel_overhead(forward, outer_ipv6) > path->mtu) ||
	    !spend_ttl(frame_of(context), packet->l3, ipv6))
		return START_OVER;
	hop.vlan = 0;
	if (forward == FORWARD_L2)
		outcome = send_l2(context, packet, ipv6, hop);
	else if (forward == FORWARD_GUE)
		outcome = send_gue(context, packet, ipv6, backend, path, false, hop,
				   (struct gue_fields){ &backend_at(root, other)->address, other,
							rule->port });
	else if (outer_ipv6)
		outcome = send_ipip(context, packet, ipv6, backend, path, true, hop);
	else
		outcome = send_ipip(context, packet, ipv6, backend, path, false, hop);
	if (likely(is_sent(outcome)))
		count_request_inline(cpu, rule, packet->backend, packet->length);
	if (unlikely(is_syn(packet)))
		count_opened(cpu, packet->backend);
	return outcome;
}

/* Picks the backend while arcs move. Whether this arc moves is a branch that the CPU cannot
 * predict, so the hash and both searches are started before it. */
INLINE int follow_motion(struct frame frame, const struct root *root, struct cpu *cpu,
			 struct packet *packet, const struct rule *rule)
{
	__u64 hash = table_hash(&root->tracked, &packet->flow);

	compute_here(hash);
	if (!search_ring(root, &rule->motion, packet->position, true, &packet->motion))
		return START_OVER;
	compute_here(packet->motion);
	if (!search_ring(root, &rule->ring, packet->position, true, &packet->backend))
		return START_OVER;
	compute_here(packet->backend);
	packet->owner = packet->backend;
	if (!packet->motion || is_one_shot(frame, rule, packet))
		return 0;
	cpu->packet.flow = packet->flow;
	cpu->packet.rule = packet->rule;
	cpu->packet.kind = PACKET_WHOLE;
	cpu->packet.tcp_flags = packet->tcp_flags;
	cpu->packet.owner = cpu->packet.backend = packet->owner;
	cpu->packet.motion = packet->motion;
	cpu->packet.position = packet->position;

	enum drop_reason reason = track(frame, packet->l4, root, cpu, hash);

	packet->backend = cpu->packet.backend;
	if (unlikely(reason))
		return reason == DROP_KILLED ? START_OVER : drop(reason);
	return 0;
}

/* Sets the packet's backend from the ring, or returns its outcome. */
INLINE int pick_fast(struct xdp_md *context, const struct root *root, struct cpu *cpu,
		     struct packet *packet, const struct rule *rule)
{
	int outcome = 0;

	if (unlikely(has_ring(&rule->motion)))
		outcome = follow_motion(frame_of(context), root, cpu, packet, rule);
	else if (likely(search_ring(root, &rule->ring, packet->position, true, &packet->backend)))
		packet->owner = packet->backend;
	else
		return START_OVER;
	if (rule->remembers && likely(!outcome))
		leave_stamps(frame_of(context), cpu, rule, packet);
	return outcome;
}

INLINE int serve_fast(struct xdp_md *context, const struct root *root, struct cpu *cpu,
		      struct frame frame, bool ipv6)
{
	struct packet packet = { 0 };

	if (unlikely(!peek_flow(frame, &packet.flow, ipv6)))
		return START_OVER;
	packet.rule = guess_rule(root, &packet.flow, ipv6);

	const struct rule *rule = rule_at(root, packet.rule);

	/* Each step of the hash waits for the last, so it is started early and overlaps the
	 * parsing. */
	if (likely(rule->flags & RULE_FAST_PATH)) {
		packet.position = flow_position(&packet.flow, ipv6, rule->steer == STEER_CLIENT);
		compute_here(packet.position);
	}
	if (unlikely(!parse_plain(frame, &packet, ipv6)))
		return START_OVER;

	int outcome = 0;

	/* One test lets a rule with no extra work pass. */
	if (unlikely((rule->flags & (RULE_FAST_PATH | RULE_INSPECTS)) != RULE_FAST_PATH ||
		     packet.unfinished)) {
		outcome = rule->flags & RULE_FAST_PATH && !packet.unfinished
				  ? admit_fast(frame_of(context), root, rule, &packet, ipv6)
				  : SERVE;
		if (outcome == SERVE)
			cpu->packet = packet;
	}
	if (likely(!outcome && !packet.backend))
		outcome = pick_fast(context, root, cpu, &packet, rule);
	if (unlikely(outcome))
		return outcome;
	if (likely(rule->forward != FORWARD_GUE))
		return send_fast(context, root, cpu, &packet, rule, ipv6,
				 rule->forward == FORWARD_L2 ? FORWARD_L2 : FORWARD_IPIP,
				 NO_BACKEND);

	__u32 other = other_owner(root, rule, &packet);

	return send_fast(context, root, cpu, &packet, rule, ipv6, FORWARD_GUE, other);
}

INLINE int serve(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	struct packet *packet = &cpu->packet;

	/* The packet is a NAT reply, or for a listener that guess_rule() missed, or the host's. It
	 * cannot be two of those, so the likelier is tried first. */
	if (!packet->rule) {
		bool reply_first = root->nat.table.array_count && !guess_range(root, &packet->flow);
		int outcome = reply_first ? serve_reply(context, root, cpu) : XDP_PASS;

		if (outcome != XDP_PASS)
			return outcome;
		packet->rule = find_rule(root, &packet->flow);
		if (!packet->rule)
			return root->nat.table.array_count && !reply_first
				       ? serve_reply(context, root, cpu)
				       : XDP_PASS;
	}

	const struct rule *rule = rule_at(root, packet->rule);
	enum drop_reason refusal = rule->inspects ? admit(context, root, cpu) : DROP_NONE;

	if (refusal)
		return drop(refusal);
	return rule->forward == FORWARD_NAT ? serve_nat(context, root, cpu)
					    : serve_dsr(context, root, cpu);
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
	struct frame frame = frame_of(context);
	const struct ethernet *ethernet = header_at(struct ethernet, frame, 0);
	int outcome = START_OVER;

	if (unlikely(!root || !cpu))
		return XDP_PASS;
	if (likely(ethernet && !cpu->trace_until && is_for_interface(root, ethernet))) {
		if (likely(ethernet->type == ethernet_type(false)))
			outcome = serve_fast(context, root, cpu, frame, false);
		else if (ethernet->type == ethernet_type(true))
			outcome = serve_fast(context, root, cpu, frame, true);
	}
	if (unlikely(outcome < 0)) {
		bool slow = outcome == START_OVER;

		if (slow)
			outcome = classify(context, root, cpu);
		if (outcome == SERVE)
			outcome = serve(context, root, cpu);
		if (slow)
			conclude(context, root, cpu, outcome);
	}
	if (unlikely(OUTCOME_REASON(outcome)))
		cpu->drops[within(OUTCOME_REASON(outcome), COUNTER_SLOTS)]++;
	if (unlikely(must_wake_peer) && OUTCOME_ACTION(outcome) == XDP_TX)
		return send_back_waking(context, root);
	return OUTCOME_ACTION(outcome);
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
