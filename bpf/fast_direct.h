/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The fast paths of l2, ipip and gue. */
#pragma once

#include "dsr.h"
#include "fast_path.h"
#include "fast_pick.h"
#include "quic.h"
#include "rate_limit.h"

/* As sum_packet(). An IPv6 header's addresses and length cancel those of the pseudo-header. */
INLINE __u64 sum_plain_packet(struct frame frame, const struct packet *packet, bool ipv6)
{
	const struct ipv6 *ip = header_at(struct ipv6, frame, packet->l3);

	if (!ipv6 || !ip)
		return sum_by_checksum(packet, false);
	return (__u64)ip->first_word + ip->next + (ip->ttl << 8) + (__u16) ~(ip->next << 8);
}

/* It counts the SYN, so it comes after all that could leave the packet to the slow path. */
INLINE bool admits_syn(const struct root *root, struct cpu *cpu, const struct packet *packet)
{
	cpu->packet.flow.source = packet->flow.source;
	cpu->packet.flow.ipv6 = packet->flow.ipv6;
	cpu->packet.rule = packet->rule;
	return is_within_rate(root, &cpu->packet, true);
}

/* With `bare`, the controller has seen to it that no backend needs a tag or IPv6. */
INLINE int send_direct(struct xdp_md *context, struct frame frame, const struct root *root,
		       struct cpu *cpu, const struct rule *rule, struct packet *packet, bool ipv6,
		       bool bare)
{
	enum forward forward = bare ? FORWARD_IPIP : rule->forward;
	__u32 other = forward == FORWARD_GUE ? other_owner(root, rule, packet) : NO_BACKEND;
	const struct backend_slot *backend = backend_at(root, packet->backend);
	const struct path *path = likely_path(root, cpu, backend);
	struct next_hop hop = hop_to_backend(backend, path);
	bool outer_ipv6 = !bare && backend->flags & BACKEND_IPV6;
	int outcome;

	if (unlikely(
		    !(backend->flags & BACKEND_FAST_PATH) ||
		    packet->length + tunnel_overhead(forward, outer_ipv6) > path->mtu ||
		    (forward == FORWARD_GUE && outer_ipv6 && !checksum_covers_data(frame, packet))))
		return NOT_FAST;
	if (!bare && unlikely(is_syn(packet) && rule->rate_limit) && !admits_syn(root, cpu, packet))
		return drop(DROP_RATE_LIMITED);
	if (!spend_ttl(frame, packet->l3, ipv6))
		return NOT_FAST;
	if (bare)
		hop.vlan = 0;

	struct gue_fields gue = { &backend_at(root, other)->address, other, rule->port };

	if (forward == FORWARD_L2) {
		outcome = send_l2(context, packet, ipv6, hop);
	} else if (forward == FORWARD_GUE && outer_ipv6) {
		gue.checksummed = true;
		gue.sum = sum_plain_packet(frame, packet, ipv6);
		outcome = send_gue(context, packet, ipv6, backend, path, true, hop, gue);
	} else if (forward == FORWARD_GUE) {
		outcome = send_gue(context, packet, ipv6, backend, path, false, hop, gue);
	} else if (outer_ipv6) {
		outcome = send_ipip(context, packet, ipv6, backend, path, true, hop);
	} else {
		outcome = send_ipip(context, packet, ipv6, backend, path, false, hop);
	}
	if (likely(is_sent(outcome)))
		count_request(cpu, rule, packet->backend, packet->length);
	if (unlikely(is_syn(packet)))
		count_opened(cpu, packet->backend);
	return outcome;
}

/* Each step of the hash waits for the last, so it is started first and overlaps the parsing. */
INLINE bool hash_and_parse(struct frame *frame, struct packet *packet, struct packet_shape shape,
			   bool by_client)
{
	if (unlikely(!peek_flow(frame, &packet->flow, shape)))
		return false;
	packet->position = flow_position(&packet->flow, shape.ipv6, by_client);
	compute_here(packet->position);
	return parse_fast(*frame, packet, shape);
}

INLINE int fast_bare_ipip(struct xdp_md *context, struct frame frame, const struct root *root,
			  struct cpu *cpu, const struct rule *rule, bool ipv6)
{
	struct packet packet = { 0 };

	if (!hash_and_parse(&frame, &packet, (struct packet_shape){ ipv6, IPPROTO_TCP }, false))
		return NOT_FAST;
	packet.backend = owner_at(root, rule, packet.position);
	return send_direct(context, frame, root, cpu, rule, &packet, ipv6, true);
}

/* For a packet whose owner is known, while arcs move. Returns false, unless its flow goes on as it
 * did. */
INLINE bool follow_motion(struct frame frame, const struct root *root, struct cpu *cpu,
			  const struct rule *rule, struct packet *packet)
{
	packet->motion = motion_at(root, rule, packet->position);
	if (!packet->motion ||
	    (packet->flow.protocol == IPPROTO_UDP && is_one_shot(frame, rule, packet)))
		return true;
	if (unlikely(is_syn(packet) || is_resizing(&root->tracked)))
		return false;

	__u64 hash = table_hash(&root->tracked, &packet->flow);
	struct tracking work = { .now = tick_now(cpu) };
	union entry_state state;
	struct entry *entry = find_entry_fast(&root->tracked, &packet->flow, hash, cpu, &state);

	/* On an arc that has settled, a connection needs no entry. */
	if (unlikely(!entry))
		return packet->flow.protocol == IPPROTO_TCP && !old_owner(packet);
	note_segment_numbers(&work, frame, packet->l4);
	return follow_entry(root, rule, packet, &work, entry, state) == DROP_NONE;
}

/* Sets the packet's backend, or returns false. */
INLINE bool pick_fast(struct frame frame, const struct root *root, struct cpu *cpu,
		      const struct rule *rule, struct packet *packet)
{
	if (packet->flow.protocol == IPPROTO_UDP && rule->inspects & INSPECT_SERVER_ID) {
		packet->backend = packet->owner = server_named_inline(frame, root, rule, packet);
		return packet->backend;
	}
	/* What may yet be refused must leave no stamp. */
	if (unlikely(rule->rate_limit) && may_open(rule, packet) &&
	    (packet->flow.protocol == IPPROTO_UDP || rule->remembers))
		return false;
	packet->backend = packet->owner = owner_at(root, rule, packet->position);
	if (unlikely(has_ring(&rule->motion)) && !follow_motion(frame, root, cpu, rule, packet))
		return false;
	if (rule->remembers)
		leave_stamps(frame, cpu, rule, packet);
	return true;
}

INLINE int fast_direct(struct xdp_md *context, struct frame frame, const struct root *root,
		       struct cpu *cpu, struct packet *packet, struct packet_shape shape)
{
	const struct rule *rule = rule_at(root, packet->rule);

	if (!hash_and_parse(&frame, packet, shape, unlikely(rule->steer == STEER_CLIENT)) ||
	    !pick_fast(frame, root, cpu, rule, packet))
		return NOT_FAST;
	return send_direct(context, frame, root, cpu, rule, packet, shape.ipv6, false);
}
