/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The tc program that sends what XDP has marked (to_tc.h). It uses the kernel's ordinary way out,
 * which reaches any device, queues, cuts batches into segments and finishes checksums. */
#pragma once

#include <linux/pkt_cls.h>

#include "dsr.h"
#include "translate.h"

/* A clone is sent, since a plain redirect would not tell of a failure. */
INLINE enum drop_reason send_skb(struct __sk_buff *skb, __u32 ifindex, const __u8 *to,
				 const __u8 *from)
{
	__u8 macs[2 * ETH_ALEN];

	skb->tc_index = SENT_BY_BALANCER;
	__builtin_memcpy(macs, to, ETH_ALEN);
	__builtin_memcpy(macs + ETH_ALEN, from, ETH_ALEN);
	return bpf_skb_store_bytes(skb, 0, macs, sizeof(macs), 0) ||
			       bpf_clone_redirect(skb, ifindex, 0)
		       ? DROP_SEND_FAILED
		       : DROP_NONE;
}

INLINE enum drop_reason send_to_source(struct __sk_buff *skb, __u32 ifindex, const __u8 *from)
{
	__u8 to[ETH_ALEN];

	return bpf_skb_load_bytes(skb, ETH_ALEN, to, sizeof(to)) ? DROP_SEND_FAILED
								 : send_skb(skb, ifindex, to, from);
}

INLINE enum drop_reason send_ready(struct __sk_buff *skb, const struct root *root, union mark mark)
{
	const struct path *path = path_to(root, backend_at(root, mark.exit));
	const struct interface *interface = interface_at(root, mark.exit);

	/* A tag that the card took out on arrival, where XDP did not see it. */
	if (skb->vlan_present && (!mark.tagged || is_vlan(skb->protocol)))
		bpf_skb_vlan_pop(skb);
	return mark.exit < BACKEND_SLOTS ? send_to_source(skb, path->ifindex, path->mac)
					 : send_to_source(skb, interface->ifindex, interface->mac);
}

/* The kernel may still finish the quoted packet's checksum, which would spoil the ICMP message's.
 * This sets it to the one value that finishing keeps: minus half the sum of the rest. */
INLINE bool settle_quoted_checksum(struct __sk_buff *skb, struct cpu *cpu, __u32 quote)
{
	const struct packet *packet = &cpu->packet;
	__u32 size = packet->l3 + quote - packet->l4;
	__u32 field = checksum_offset(packet->flow.protocol);

	if (bpf_skb_load_bytes(skb, packet->l4, cpu->scratch, within(size - 1, SCRATCH_BYTES) + 1))
		return false;
	*(__u16 *)(cpu->scratch + field) = 0;

	__u16 twice = ~fold(sum_scratch(cpu, size)), half = twice >> 1 | twice << 15;

	return !bpf_skb_store_bytes(skb, packet->l4 + field, &half, sizeof(half), 0);
}

/* The packet stays where it is and becomes the quote, since the kernel knows its offsets. */
GLOBAL_FUNC int make_too_big(struct __sk_buff *skb, struct cpu *cpu, __u32 mtu)
{
	if (!cpu || !is_answerable(&cpu->packet.flow) || !may_send_error(cpu))
		return false;

	const struct packet *packet = &cpu->packet;
	struct icmp *icmp = (void *)cpu->scratch;
	bool ipv6 = packet->flow.ipv6;
	__u32 quote = quote_size(packet), size = sizeof(*icmp) + quote;
	__u32 protocol = icmp_protocol(ipv6);

	if (!settle_quoted_checksum(skb, cpu, quote) ||
	    bpf_skb_load_bytes(skb, ETH_HLEN, icmp + 1, within(quote - 1, SCRATCH_BYTES) + 1))
		return false;
	*icmp = error_for(DROP_TOO_BIG, ipv6, mtu);
	checksum_answer(cpu, protocol, size);
	return !bpf_skb_change_tail(skb, ETH_HLEN + quote, 0) &&
	       !bpf_skb_adjust_room(skb, (int)(ip_header_size(ipv6) + sizeof(*icmp)),
				    BPF_ADJ_ROOM_MAC, 0) &&
	       !bpf_skb_store_bytes(skb, ETH_HLEN + ip_header_size(ipv6), icmp, sizeof(*icmp), 0) &&
	       write_ip(frame_of(skb), ETH_HLEN, ipv6, answer_fields(packet, protocol, size));
}

/* Of the largest IP packet that the batch stands for. */
INLINE __u32 segment_length(struct __sk_buff *skb, const struct packet *packet)
{
	const struct tcp *tcp = header_at(struct tcp, frame_of(skb), packet->l4);
	__u32 transport = tcp && packet->flow.protocol == IPPROTO_TCP ? (tcp->words >> 4) * 4U
								      : sizeof(struct udp);
	__u32 length = packet->l4 - packet->l3 + transport + skb->gso_size;

	return skb->gso_size && length < packet->length ? length : packet->length;
}

/* The kernel copies the outer headers to each segment, with the lengths corrected. It cannot be
 * asked to compute the outer UDP checksums, so over IPv6 a batch has none (RFC 6935). */
GLOBAL_FUNC int wrap_batch(struct __sk_buff *skb, struct cpu *cpu)
{
	if (!cpu)
		return false;

	const struct tunnel *tunnel = &cpu->tunnel;
	const struct packet *packet = &cpu->packet;
	struct gue_fields gue = gue_fields_of(tunnel);
	bool ipv6 = packet->flow.ipv6, outer_ipv6 = address_is_ipv6(&tunnel->backend.address);
	bool is_gue = tunnel->forward == FORWARD_GUE;
	__be16 type = ethernet_type(outer_ipv6);

	gue.checksummed = outer_ipv6 && !skb->gso_size;
	if (bpf_skb_adjust_room(skb,
				(int)(ip_header_size(outer_ipv6) + (is_gue ? gue_size(gue) : 0)),
				BPF_ADJ_ROOM_MAC,
				BPF_F_ADJ_ROOM_FIXED_GSO |
					(outer_ipv6 ? BPF_F_ADJ_ROOM_ENCAP_L3_IPV6
						    : BPF_F_ADJ_ROOM_ENCAP_L3_IPV4) |
					(is_gue ? BPF_F_ADJ_ROOM_ENCAP_L4_UDP : 0)) ||
	    bpf_skb_store_bytes(skb, 2 * ETH_ALEN, &type, sizeof(type), 0))
		return false;
	return is_gue ? write_gue(frame_of(skb), ETH_HLEN, packet, ipv6, &tunnel->backend,
				  &tunnel->path, outer_ipv6, gue)
		      : write_ipip(frame_of(skb), ETH_HLEN, packet, ipv6, &tunnel->backend,
				   &tunnel->path, outer_ipv6);
}

INLINE enum drop_reason send_batch(struct __sk_buff *skb, const struct interface *arrival,
				   struct cpu *cpu)
{
	const struct tunnel *tunnel = &cpu->tunnel;
	struct packet *packet = &cpu->packet;
	__u32 mtu = room_in(tunnel);

	/* The kernel has taken the outer tag out of the frame by now, but not a second one. */
	bool stacked = is_vlan(skb->protocol);

	if (stacked && bpf_skb_vlan_pop(skb))
		return DROP_SEND_FAILED;
	packet->l4 -= packet->l3 - ETH_HLEN;
	packet->l3 = ETH_HLEN;
	if (segment_length(skb, packet) > mtu) {
		if (!stacked && make_too_big(skb, cpu, mtu) &&
		    !send_to_source(skb, skb->ifindex, arrival->mac))
			cpu->events[EVENT_ANSWERED]++;
		return DROP_TOO_BIG;
	}
	if (bpf_skb_vlan_pop(skb))
		return DROP_SEND_FAILED;
	if (tunnel->forward == FORWARD_NAT)
		translate_skb(skb, packet, &cpu->translated);
	else if (tunnel->forward != FORWARD_L2 && !wrap_batch(skb, cpu))
		return DROP_MERGED;
	if (tunnel->path.vlan &&
	    bpf_skb_vlan_push(skb, bpf_htons(ETH_P_8021Q), bpf_ntohs(tunnel->path.vlan)))
		return DROP_SEND_FAILED;
	return send_skb(skb, tunnel->path.ifindex, tunnel->backend.mac, tunnel->path.mac);
}

SEC("tc")
int ringlb_send(struct __sk_buff *skb)
{
	union mark mark = { 0 };

	if (bpf_skb_load_bytes(skb, 0, mark.mac, ETH_ALEN) || !is_mark(mark))
		return TC_ACT_UNSPEC;

	const struct root *root = inner_element(&roots, 0, 0);
	struct cpu *cpu = element(&cpus, bpf_get_smp_processor_id());

	if (!root || !cpu)
		return TC_ACT_SHOT;

	enum drop_reason reason = mark.batch ? send_batch(skb, interface_at(root, mark.exit), cpu)
					     : send_ready(skb, root, mark);

	if (reason) {
		cpu->drops[within(reason, COUNTER_SLOTS)]++;
		return TC_ACT_SHOT;
	}
	cpu->events[EVENT_SENT_BY_TC]++;
	return TC_ACT_STOLEN;
}
