/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The modes in which backends answer clients directly: l2, ipip and gue. */
#pragma once

#include "answer.h"
#include "clients.h"
#include "gue.h"
#include "track.h"

INLINE __u8 inner_protocol(bool ipv6)
{
	return ipv6 ? IPPROTO_IPV6 : IPPROTO_IPIP;
}

/* The outer header copies DSCP and ECN (RFC 2983, RFC 6040), and has the flow's entropy (RFC 6438).
 */
INLINE struct ip_fields outer_fields(const struct packet *packet,
				     const struct backend_slot *backend, const struct path *path,
				     __u8 protocol, __u32 added)
{
	return (struct ip_fields){ &path->source, &backend->address, packet->length + added,
				   protocol,	  packet->tos,	     packet->position };
}

INLINE int send_l2(struct xdp_md *context, const struct packet *packet, bool ipv6,
		   struct next_hop hop)
{
	return relink(context, packet->l3, hop, 0, ipv6) ? transmit(hop) : drop(DROP_NO_HEADROOM);
}

INLINE bool write_ipip(struct frame frame, __u32 offset, const struct packet *packet, bool ipv6,
		       const struct backend_slot *backend, const struct path *path, bool outer_ipv6)
{
	return write_ip(frame, offset, outer_ipv6,
			outer_fields(packet, backend, path, inner_protocol(ipv6), 0));
}

INLINE int send_ipip(struct xdp_md *context, const struct packet *packet, bool ipv6,
		     const struct backend_slot *backend, const struct path *path, bool outer_ipv6,
		     struct next_hop hop)
{
	if (!relink(context, packet->l3, hop, ip_header_size(outer_ipv6), outer_ipv6) ||
	    !write_ipip(frame_of(context), link_header_size(hop), packet, ipv6, backend, path,
			outer_ipv6))
		return drop(DROP_NO_HEADROOM);
	return transmit(hop);
}

/* A transport header with a valid checksum sums, with its data, to its pseudo-header's negative. So
 * the data need not be read, if this holds. */
INLINE bool checksum_covers_data(struct frame frame, const struct packet *packet)
{
	const struct udp *udp = header_at(struct udp, frame, packet->l4);

	return packet->kind == PACKET_WHOLE && udp &&
	       (packet->flow.protocol != IPPROTO_UDP ||
		(udp->checksum && bpf_ntohs(udp->length) == packet_end(packet) - packet->l4));
}

INLINE __u64 sum_by_checksum(const struct packet *packet, bool ipv6)
{
	return (__u16)~fold(sum_transport_pseudo_header(packet, ipv6));
}

/* An IPv4 header sums to zero. */
INLINE __u64 sum_packet(struct xdp_md *context, struct cpu *cpu)
{
	const struct packet *packet = &cpu->packet;

	if (!checksum_covers_data(frame_of(context), packet))
		return sum_frame(context, cpu, packet->l3, packet_end(packet));
	return sum_by_checksum(packet, packet->flow.ipv6) +
	       (packet->flow.ipv6 ? sum_frame(context, cpu, packet->l3, packet->l4) : 0);
}

INLINE void sum_for_gue(struct xdp_md *context, struct cpu *cpu)
{
	struct tunnel *tunnel = &cpu->tunnel;

	if (tunnel->forward == FORWARD_GUE && address_is_ipv6(&tunnel->backend.address))
		tunnel->sum = fold(sum_packet(context, cpu));
}

struct gue_fields {
	const struct address *other;
	bool names_other;
	__u16 port;
	bool checksummed; /* only over IPv6 */
	__u64 sum;	  /* of the packet, if so */
};

INLINE struct gue_fields gue_fields_of(const struct tunnel *tunnel)
{
	return (struct gue_fields){ &tunnel->other, tunnel->names_other, tunnel->port,
				    address_is_ipv6(&tunnel->backend.address), tunnel->sum };
}

/* Of what lies between the two IP headers. */
INLINE __u32 gue_size(struct gue_fields gue)
{
	return sizeof(struct udp) + sizeof(struct gue_header) +
	       (gue.names_other ? sizeof(struct address) : 0);
}

INLINE bool write_gue(struct frame frame, __u32 offset, const struct packet *packet, bool ipv6,
		      const struct backend_slot *backend, const struct path *path, bool outer_ipv6,
		      struct gue_fields gue)
{
	__u32 length = gue_size(gue) + packet->length;

	if (!write_ip(frame, offset, outer_ipv6,
		      outer_fields(packet, backend, path, IPPROTO_UDP, gue_size(gue))))
		return false;

	struct {
		struct udp udp;
		struct gue_header gue;
		__u32 other[4];
	} *header = bytes_at(frame, offset + ip_header_size(outer_ipv6), sizeof(*header));

	if (!header)
		return false;

	/* The source port is from the dynamic range (RFC 8086). */
	header->udp =
		(struct udp){ port_pair(bpf_htons(packet->position | 0xc000), bpf_htons(gue.port)),
			      bpf_htons(length) };
	header->gue = (struct gue_header){ gue.names_other ? GUE_WORDS_OTHER_OWNER : GUE_WORDS_BARE,
					   inner_protocol(ipv6) };
	if (gue.names_other) {
		for (int i = 0; i < 4; i++)
			header->other[i] = gue.other->words[i];
		gue.sum += sum_address(gue.other, true);
	}
	if (gue.checksummed)
		header->udp.checksum = never_zero(
			~fold(gue.sum + sum_address(&path->source, true) +
			      sum_address(&backend->address, true) + ((IPPROTO_UDP + length) << 8) +
			      header->udp.ports + header->udp.length + *(__u32 *)&header->gue));
	return true;
}

INLINE int send_gue(struct xdp_md *context, const struct packet *packet, bool ipv6,
		    const struct backend_slot *backend, const struct path *path, bool outer_ipv6,
		    struct next_hop hop, struct gue_fields gue)
{
	if (!relink(context, packet->l3, hop, ip_header_size(outer_ipv6) + gue_size(gue),
		    outer_ipv6) ||
	    !write_gue(frame_of(context), link_header_size(hop), packet, ipv6, backend, path,
		       outer_ipv6, gue))
		return drop(DROP_NO_HEADROOM);
	return transmit(hop);
}

INLINE int send_through(struct xdp_md *context, struct cpu *cpu)
{
	const struct tunnel *tunnel = &cpu->tunnel;
	const struct packet *packet = &cpu->packet;
	struct next_hop hop = hop_to_backend(&tunnel->backend, &tunnel->path);
	bool outer_ipv6 = address_is_ipv6(&tunnel->backend.address);

	if (tunnel->forward == FORWARD_L2)
		return send_l2(context, packet, packet->flow.ipv6, hop);
	if (tunnel->forward == FORWARD_IPIP)
		return send_ipip(context, packet, packet->flow.ipv6, &tunnel->backend,
				 &tunnel->path, outer_ipv6, hop);
	return send_gue(context, packet, packet->flow.ipv6, &tunnel->backend, &tunnel->path,
			outer_ipv6, hop, gue_fields_of(tunnel));
}

/* The backend that has the connection if the chosen one does not, or none. An unhealthy one goes
 * second, so this may change the packet's backend, unless is_cut_off() is to see that. */
INLINE __u32 other_owner(const struct root *root, const struct rule *rule, struct packet *packet)
{
	__u32 chosen = packet->backend;
	__u32 other = chosen != packet->owner ? packet->owner : old_owner(packet);

	if (packet->flow.protocol != IPPROTO_TCP || packet->kind != PACKET_WHOLE || is_syn(packet))
		return NO_BACKEND;
	if (!other && has_ring(&rule->other))
		other = ring_owner(root, &rule->other, packet->position);
	if (!other || other == chosen)
		return NO_BACKEND;
	if (!is_down(root, chosen) || backend_at(root, chosen)->flags & BACKEND_RESETS ||
	    is_down(root, other) || !backend_at(root, other)->path)
		return other;
	packet->backend = other;
	return chosen;
}

/* Room for the other owner is always kept, so that a flow's MTU does not change under it. */
INLINE __u32 tunnel_overhead(enum forward forward, bool outer_ipv6)
{
	if (forward == FORWARD_L2)
		return 0;
	return ip_header_size(outer_ipv6) +
	       (forward == FORWARD_GUE
			? sizeof(struct udp) + sizeof(struct gue_header) + sizeof(struct address)
			: 0);
}

INLINE __u32 room_in(const struct tunnel *tunnel)
{
	return tunnel->path.mtu -
	       (tunnel->forward == FORWARD_NAT
			? 0
			: tunnel_overhead(tunnel->forward,
					  address_is_ipv6(&tunnel->backend.address)));
}

/* XDP cannot make two packets of one. Returns whether the controller has taken the packet. */
GLOBAL_FUNC int hand_to_fragmenter(struct xdp_md *context, const struct root *root, struct cpu *cpu,
				   __u32 mtu)
{
	const struct shared *state = element(&shared, 0);

	if (!root || !cpu || !state || state->fragmenting_until <= tick_now(cpu))
		return false;

	const struct packet *packet = &cpu->packet;
	const struct ipv4 *ip = header_at(struct ipv4, frame_of(context), packet->l3);
	struct oversized *order;

	if (packet->flow.ipv6 || !ip || ip->fragment & bpf_htons(IPV4_DONT_FRAGMENT) ||
	    ip->ttl <= 1 || packet->length > sizeof(order->packet) ||
	    packet->length > interface_at(root, this_interface)->mtu)
		return false;
	order = bpf_ringbuf_reserve(&oversized, sizeof(*order), 0);
	if (!order)
		return false;
	order->tunnel = cpu->tunnel;
	order->mtu = mtu;
	order->length = packet->length;
	bpf_xdp_load_bytes(context, packet->l3, order->packet,
			   within(packet->length - 1, sizeof(order->packet)) + 1);
	bpf_ringbuf_submit(order, 0);
	cpu->events[EVENT_FRAGMENTED]++;
	return true;
}

/* Sends the packet into cpu->tunnel. */
INLINE int send_dsr(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	const struct packet *packet = &cpu->packet;
	const struct tunnel *tunnel = &cpu->tunnel;
	bool batch = may_be_batch(root, packet);
	bool by_tc = goes_by_tc(root, hop_to_backend(&tunnel->backend, &tunnel->path));
	__u32 mtu = room_in(tunnel);
	int outcome;

	if (packet->unfinished && !batch)
		finish_checksum(context, root, cpu, by_tc);
	if (packet->length > mtu && !packet->unfinished &&
	    hand_to_fragmenter(context, root, cpu, mtu))
		return XDP_DROP;
	outcome = check_size(context, root, cpu, mtu);
	if (outcome)
		return outcome;
	if (!spend_ttl(frame_of(context), packet->l3, packet->flow.ipv6))
		return answer_error(context, cpu, DROP_TTL_EXPIRED, 0);
	sum_for_gue(context, cpu);
	if (batch)
		return defer_to_tc(context, cpu);
	outcome = send_through(context, cpu);
	return by_tc && is_sent(outcome) ? send_by_tc(context, cpu, packet->backend) : outcome;
}

/* For `on_down: reset`. A backend that is down and still takes new connections, because all are
 * down, keeps them. */
INLINE bool is_cut_off(const struct root *root, const struct rule *rule,
		       const struct packet *packet)
{
	return backend_at(root, packet->backend)->flags & BACKEND_RESETS &&
	       packet->flow.protocol == IPPROTO_TCP && has_transport_header(packet) &&
	       !(packet->tcp_flags & (TCP_SYN | TCP_RST)) &&
	       (rule->remembers & REMEMBERS_CLIENTS ? !is_member(root, rule, packet->backend)
						    : packet->backend != packet->owner);
}

/* Serves any packet of a direct-return service. */
GLOBAL_FUNC int serve_dsr(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return XDP_ABORTED;

	struct packet *packet = &cpu->packet;
	const struct rule *rule = rule_at(root, packet->rule);
	struct tunnel *tunnel = &cpu->tunnel;
	int outcome;

	if (!packet->choice)
		pick(root, packet);
	if (rule->remembers & REMEMBERS_CLIENTS)
		keep_client(root, cpu);
	if (packet->motion && is_one_shot(frame_of(context), rule, packet)) {
		packet->backend = packet->owner;
	} else if (packet->motion) {
		/* Without its ports there is no telling whether the fragment's flow is remembered.
		 */
		enum drop_reason reason = packet->flow.destination_port
						  ? track(frame_of(context), packet->l4, root, cpu,
							  table_hash(&root->tracked, &packet->flow))
						  : DROP_EARLY_FRAGMENT;

		if (reason)
			return reason == DROP_KILLED ? answer_reset(context, cpu, reason)
						     : drop(reason);
	}
	if (unlikely(is_cut_off(root, rule, packet)))
		return answer_reset(context, cpu, DROP_KILLED);
	if (is_syn(packet))
		count_opened(cpu, packet->backend);
	if (rule->remembers)
		leave_stamps(frame_of(context), cpu, rule, packet);

	__u32 other = rule->forward == FORWARD_GUE ? other_owner(root, rule, packet) : NO_BACKEND;

	tunnel->forward = rule->forward;
	tunnel->port = rule->port;
	tunnel->names_other = other;
	tunnel->other = backend_at(root, other)->address;
	tunnel->backend = *backend_at(root, packet->backend);
	tunnel->path = *path_to(root, &tunnel->backend);
	if (tunnel->backend.flags & BACKEND_LOCAL) {
		count_request(cpu, rule, packet->backend, packet->length);
		return XDP_PASS;
	}
	if (!tunnel->backend.path)
		return packet->backend ? drop(DROP_NO_NEXT_HOP) : answer_refusal(context, cpu);
	outcome = send_dsr(context, root, cpu);
	if (is_sent(outcome))
		count_request(cpu, rule, packet->backend, packet->length);
	return outcome;
}
