/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* From a flow to the rule of its service. */
#pragma once

#include "wire.h"

/* Reads two bytes past the address. */
INLINE __u64 mac_number(const __u8 *mac)
{
	return *(const __u64 *)mac & 0xffffffffffff;
}

INLINE bool is_for_interface(const struct root *root, const struct ethernet *ethernet)
{
	return mac_number(ethernet->destination) ==
	       mac_number(interface_at(root, this_interface)->mac);
}

/* A switch floods frames whose port it does not know, and a veth or a promiscuous NIC lets them in.
 * If every balancer forwarded those, one SYN could reach two backends. */
GLOBAL_FUNC int is_for_host(struct xdp_md *context, const struct root *root)
{
	const struct ethernet *ethernet = header_at(struct ethernet, frame_of(context), 0);

	if (!root || !ethernet)
		return false;
	if (ethernet->destination[0] & 1 || is_for_interface(root, ethernet))
		return true;
	for (int i = 0; i < MAC_SLOTS && root->macs[i]; i++)
		if (root->macs[i] == mac_number(ethernet->destination))
			return true;
	return false;
}

INLINE const struct listener_slot *listener_at(const struct root *root, __u32 index)
{
	return SLOT_AT(root->listeners, index & root->listener_mask, LISTENER_SLOTS);
}

INLINE bool listener_is(const struct listener_slot *slot, const struct address *address, bool ipv6,
			__u32 key)
{
	return slot->key == key && address_equal_as(&slot->address, address, ipv6);
}

INLINE const struct listener_slot *find_listener(const struct root *root, const struct flow *flow,
						 __u32 key)
{
	__u32 index = listener_hash(&flow->destination, flow->ipv6, key);

	for (int i = 0; i < LISTENER_PROBES; i++) {
		const struct listener_slot *slot = listener_at(root, index + i);

		if (!slot->key)
			break;
		if (listener_is(slot, &flow->destination, true, key))
			return slot;
	}
	return nullptr;
}

INLINE const struct listener_slot *find_vip(const struct root *root, const struct flow *flow)
{
	return find_listener(root, flow, listener_key(flow->ipv6, 0, 0));
}

/* The last of `count` items from `first` for which `not_above` holds; `first` if none does. It has
 * no branch but the loop's, since each would double what the verifier has to explore. */
#define LAST_NOT_ABOVE(first, count, steps, index, not_above)                                      \
	({                                                                                         \
		__u64 found_ = (first), left_ = (count);                                           \
		for (int step_ = 0; step_ < (steps) && left_ > 1; step_++) {                       \
			__u64 index = found_ + left_ / 2, mask_ = -(__u64)(not_above);             \
			opaque(mask_);                                                             \
			found_ += left_ / 2 & mask_;                                               \
			left_ -= left_ / 2;                                                        \
		}                                                                                  \
		found_;                                                                            \
	})

/* 1 if a < b, else 0, for numbers below 2^63. */
INLINE __u64 below(__u64 a, __u64 b)
{
	__u64 difference = a - b;

	opaque(difference);
	return difference >> 63;
}

INLINE const struct port_range *range_at(const struct root *root, __u64 index)
{
	return SLOT_AT(root->ranges, index, RANGE_SLOTS);
}

INLINE __u32 range_key(const struct flow *flow)
{
	return flow->protocol << 16 | bpf_ntohs(flow->destination_port);
}

INLINE __u32 rule_of_range(const struct port_range *range, __u32 key)
{
	return range->first <= key && key <= ((range->first & ~0xffff) | range->last_port)
		       ? range->rule
		       : NO_RULE;
}

GLOBAL_FUNC int find_rule(const struct root *root, const struct flow *flow)
{
	if (!root || !flow || !flow->destination_port)
		return NO_RULE;

	const struct listener_slot *single = find_listener(
		root, flow, listener_key(flow->ipv6, flow->protocol, flow->destination_port));

	if (single)
		return single->rule;

	const struct listener_slot *vip = find_vip(root, flow);

	if (!vip || !vip->range_count)
		return NO_RULE;

	__u32 key = range_key(flow);

	return (int)rule_of_range(
		range_at(root, LAST_NOT_ABOVE(vip->first_range, vip->range_count, 15, i,
					      below(range_at(root, i)->first, key + 1ULL))),
		key);
}

/* Tries only the first two slots that the listener could be in. */
INLINE const struct listener_slot *guess_listener(const struct root *root, const struct flow *flow,
						  bool ipv6, __u32 key)
{
	__u32 index = listener_hash(&flow->destination, ipv6, key);
	const struct listener_slot *slot = listener_at(root, index);

	__builtin_assume(slot);
	if (likely(listener_is(slot, &flow->destination, ipv6, key)))
		return slot;
	if (!slot->key)
		return nullptr;
	slot = listener_at(root, index + 1);
	return listener_is(slot, &flow->destination, ipv6, key) ? slot : nullptr;
}

/* Finds nearly all that find_rule() does, with no loop or call. Of a VIP's ranges of ports, it
 * tries the first and the last. */
INLINE __u32 guess_rule(const struct root *root, const struct flow *flow, bool ipv6)
{
	const struct listener_slot *slot = guess_listener(
		root, flow, ipv6, listener_key(ipv6, flow->protocol, flow->destination_port));

	if (likely(slot))
		return slot->rule;
	if (!root->range_count)
		return NO_RULE;
	slot = guess_listener(root, flow, ipv6, listener_key(ipv6, 0, 0));
	if (!slot || !slot->range_count)
		return NO_RULE;
	return rule_of_range(range_at(root, slot->first_range), range_key(flow))
		       ?: rule_of_range(range_at(root, slot->first_range + slot->range_count - 1),
					range_key(flow));
}
