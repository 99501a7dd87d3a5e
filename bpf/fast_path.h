/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What the fast paths share. Each takes only plain packets (see parse.h), and is built from the
 * slow path's inline functions.
 *
 * Where the kernel guards against speculation, each return from a call costs a sixth of a packet's
 * time, so a fast path makes next to none. BPF has ten registers, and a map lookup keeps only four,
 * so NAT's paths look their flow up first, and parse the packet only then. */
#pragma once

#include "entries.h"
#include "parse.h"
#include "sources.h"

/* At the first thing that is not common, a fast path returns this. The frame is as it arrived, and
 * the slow path starts over. */
enum { NOT_FAST = -2 };

/* Returns the packet's outcome, or NOT_FAST. `packet` is blank but for its rule. */
typedef int fast_path_function(struct xdp_md *context, struct frame frame, const struct root *root,
			       struct cpu *cpu, struct packet *packet, struct packet_shape shape);

INLINE bool parse_fast(struct frame frame, struct packet *packet, struct packet_shape shape)
{
	return likely(parse_plain(frame, packet, shape) && !packet->unfinished);
}

/* Returns 0 if the rule's filter admits the source, or else the packet's outcome. */
INLINE int check_source_fast(struct xdp_md *context, const struct root *root,
			     const struct rule *rule, struct address source, bool ipv6)
{
	enum drop_reason refusal = check_source_inline(root, &rule->filter, source, ipv6);
	struct packet packet = { 0 };

	if (likely(!refusal))
		return 0;
	return parse_plain(frame_of(context), &packet, (struct packet_shape){ ipv6 })
		       ? drop(refusal)
		       : NOT_FAST;
}

/* As find_in_array(), for a flow in registers. It may use cpu->client as scratch space. */
INLINE struct entry *find_entry_fast(const struct table_place *table, const struct flow *flow,
				     __u64 hash, struct cpu *cpu, union entry_state *state)
{
	union bucket *bucket = bucket_for(newest(table), hash);

	if (unlikely(!bucket))
		return nullptr;

	struct entry *entry = entry_at(bucket, hash);

	opaque(entry);
	__builtin_assume(entry);
	*state = state_of(entry);
	if (likely(state->deadline > cpu->tick && entry->flow.rest == flow->rest &&
		   address_equal_as(&entry->flow.source, &flow->source, flow->ipv6) &&
		   address_equal_as(&entry->flow.destination, &flow->destination, flow->ipv6)))
		return entry;
	cpu->client = *flow;
	return find_in_bucket(bucket, &cpu->client, hash, cpu->tick, state);
}

/* Most backends share a path, so this reads the one that this CPU used last, and corrects it if
 * need be. The CPU can then load the path before it knows the backend. */
INLINE const struct path *likely_path(const struct root *root, struct cpu *cpu,
				      const struct backend_slot *backend)
{
	if (unlikely(backend->path != READ_ONCE(cpu->last_path)))
		cpu->last_path = backend->path;
	return SLOT_AT(root->paths, READ_ONCE(cpu->last_path), PATH_SLOTS);
}
