/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Internet checksums (RFC 1071, RFC 1624). Sums stay in memory order, and wide until folded. */
#pragma once

#include "wire.h"

/* Adds up the 16-bit digits of a sum below 2^48, with their carries. The factor is (2^64 - 1) /
 * 65,535, so the product's top digit is the remainder by 65,535, or all ones for a multiple. */
INLINE __u32 fold(__u64 sum)
{
	return sum * 0x0001000100010001 >> 48;
}

/* The checksum after data that summed to `removed` became data that sums to `added`. */
INLINE __u16 checksum_update(__u16 checksum, __u64 removed, __u64 added)
{
	const __u64 zero = 0xffffULL << 24; /* in this arithmetic; it keeps the sum positive */

	return ~fold(zero - checksum - removed + added);
}

/* Zero means "none" in UDP, and is the same number as all ones. */
INLINE __u16 never_zero(__u16 checksum)
{
	return checksum ?: 0xffff;
}

INLINE __u64 sum_address(const struct address *address, bool ipv6)
{
	return address->words[3] +
	       (ipv6 ? (__u64)address->words[0] + address->words[1] + address->words[2] : 0);
}

INLINE __u64 sum_addresses(const struct flow *flow, bool ipv6)
{
	return sum_address(&flow->source, ipv6) + sum_address(&flow->destination, ipv6);
}

/* Shifting by a byte swaps the bytes of the folded sum, which puts it in network order. */
INLINE __u64 sum_pseudo_header(const struct flow *flow, bool ipv6, __u8 protocol, __u32 length)
{
	return sum_addresses(flow, ipv6) + ((protocol + length) << 8);
}

INLINE __u64 sum_transport_pseudo_header(const struct packet *packet, bool ipv6)
{
	return sum_pseudo_header(&packet->flow, ipv6, packet->flow.protocol,
				 packet_end(packet) - packet->l4);
}

INLINE __u64 sum_ipv4(const struct ipv4 *ip)
{
	return (__u64)ip->words[0] + ip->words[1] + ip->words[2] + ip->words[3] + ip->words[4];
}

enum { SUM_STEP = 512 }; /* the most that bpf_csum_diff() takes on Linux 6.1 */

/* Of 1 to SUM_STEP bytes. It overwrites the three after them. */
INLINE __u32 sum_bytes(__u8 *bytes, __u32 size)
{
	__u64 last = within(size - 1, SUM_STEP);

	for (int pad = 1; pad <= 3; pad++)
		bytes[last + pad] = 0;
	return bpf_csum_diff(nullptr, 0, (void *)bytes, last / 4 * 4 + 4, 0);
}

/* Of 1 to SCRATCH_BYTES bytes. */
INLINE __u64 sum_scratch(struct cpu *cpu, __u32 size)
{
	__u64 sum = 0, from = 0;

	for (; from < SCRATCH_BYTES - SUM_STEP && from + SUM_STEP < size; from += SUM_STEP)
		sum += (__u32)bpf_csum_diff(nullptr, 0, (void *)cpu->scratch + from, SUM_STEP, 0);
	return sum + sum_bytes(cpu->scratch + from, size - from);
}

INLINE __u32 sum_step(struct xdp_md *context, struct cpu *cpu, __u32 from, __u32 size)
{
	bpf_xdp_load_bytes(context, from, cpu->scratch, within(size - 1, SUM_STEP) + 1);
	return sum_bytes(cpu->scratch, size);
}

/* The folded sum of any part of the frame, in however many buffers it lies. */
GLOBAL_FUNC int sum_frame(struct xdp_md *context, struct cpu *cpu, __u32 from, __u32 to)
{
	__u64 sum = 0;

	if (!cpu || from >= to)
		return 0;
	for (int i = 0; i < 0x10000 / SUM_STEP && to - from > SUM_STEP; i++, from += SUM_STEP)
		sum += sum_step(context, cpu, from, SUM_STEP);
	return (int)fold(sum + sum_step(context, cpu, from, to - from));
}

/* veth and virtio hand over packets whose checksum field holds just the pseudo-header's sum, and
 * XDP is not told. One finished packet in 65,536 looks the same. */
INLINE bool looks_unfinished(const struct packet *packet, bool ipv6, __u16 checksum)
{
	return checksum == fold(sum_transport_pseudo_header(packet, ipv6));
}

/* Of a packet that stays with the kernel, in generic mode or on its way to tc, the kernel still
 * knows that the checksum is unfinished, and would finish it a second time. It is only marked. */
GLOBAL_FUNC int finish_checksum(struct xdp_md *context, const struct root *root, struct cpu *cpu,
				__u32 by_tc)
{
	if (!root || !cpu)
		return 0;

	struct packet *packet = &cpu->packet;
	__u16 finished = ~sum_frame(context, cpu, packet->l4, packet_end(packet));
	__u16 *field = header_at(__u16, frame_of(context),
				 packet->l4 + checksum_offset(packet->flow.protocol));

	if (packet->flow.protocol == IPPROTO_UDP)
		finished = never_zero(finished);

	/* With the pseudo-header's sum in the field, a valid packet sums to that field's negative.
	 */
	bool valid = field && fold((__u64)(__u16)~finished + *field) == 0xffff;

	packet->unfinished = !valid && (by_tc || interface_at(root, this_interface)->generic);
	if (field && !valid && !packet->unfinished) {
		*field = finished;
		cpu->events[EVENT_CHECKSUMMED]++;
	}
	return 0;
}
