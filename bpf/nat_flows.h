/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Opens a NAT entry. */
#pragma once

#include "nat_ports.h"

/* An entry in the making. It lives in the scratch buffer, to spare the stack. */
struct opening {
	struct port_search search;
	struct vacancy vacancy;
};

INLINE struct opening *opening_of(struct cpu *cpu)
{
	return (void *)cpu->scratch + SCRATCH_BYTES;
}

INLINE int fill_entry(void *context, bool in_tc, const struct root *root, struct cpu *cpu,
		      union bucket *bucket, __u64 hash)
{
	struct packet *packet = &cpu->packet;
	struct port_search *search = &opening_of(cpu)->search;
	struct vacancy *vacancy = &opening_of(cpu)->vacancy;

	*vacancy =
		(struct vacancy){ .hash = hash, .now = search->now, .nat = true, .yields_at = ~0U };

	int way = claim_way(bucket, &packet->flow, vacancy);

	if (way == NO_WAY)
		return DROP_NAT_FULL;

	struct entry *entry = entry_at(bucket, way);
	union entry_state state = vacancy->state;

	search->name = name_entry(&root->nat.table, hash, way, &state);
	search->evicted = vacancy->yields_at != 0;

	bool found = find_port(context, in_tc, root, cpu, search);

	cpu->events[EVENT_EVICTED] += search->evicted;
	if (!found) {
		end_entry(entry, vacancy->state);
		return DROP_NAT_NO_PORT;
	}
	entry->port = search->reply.destination_port;
	entry->source = search->source;
	entry->yields_at = search->now + UDP_PAUSE;
	state.deadline = search->now + UNCONFIRMED_LIFE;
	state.flags = ENTRY_WEAK | (rule_at(root, packet->rule)->loads.bits ? ENTRY_COUNTED : 0);
	state.backend = packet->backend;
	swap_state(entry, vacancy->state, state);
	count_new_flow(&root->nat.table, &cpu->events[EVENT_NAT_OPENED]);
	if (packet->rule)
		count_opened(cpu, packet->backend);
	return DROP_NONE;
}

/* Makes sure that cpu->packet's flow has an entry, for the packet's backend if it is new. The
 * caller has begun the search in opening_of(). */
INLINE int open_entry(void *context, bool in_tc, const struct root *root, struct cpu *cpu)
{
	const struct table_place *table = &root->nat.table;
	__u64 hash = table_hash(table, &cpu->packet.flow);
	__u32 now = opening_of(cpu)->search.now;
	union bucket *bucket = bucket_for(newest(table), hash);
	int reason = DROP_NONE;

	if (!bucket || !lock_bucket(bucket))
		return DROP_NAT_FULL;
	if (scan_bucket(bucket, &cpu->packet.flow, hash, now) == NO_WAY &&
	    !(is_resizing(table) && older_array_with(table, &cpu->packet.flow, hash, now)))
		reason = fill_entry(context, in_tc, root, cpu, bucket, hash);
	unlock_bucket(bucket);
	return reason;
}

/* Steps over the TCP option at cpu->scratch + `at`. Returns 0 at a timestamp. */
GLOBAL_FUNC int skip_option(struct cpu *cpu, __u32 at)
{
	enum { NO_OPERATION = 1, TIMESTAMP = 8, PAST_ALL = 64 };

	if (!cpu)
		return PAST_ALL;

	const __u8 *option = cpu->scratch + within(at, PAST_ALL);

	if (option[0] == TIMESTAMP)
		return 0;
	if (option[0] == NO_OPERATION)
		return (int)at + 1;
	return option[0] && option[1] ? (int)at + option[1] : PAST_ALL;
}

/* The stamp_of() the TCP segment in cpu->packet. */
GLOBAL_FUNC int read_stamp(struct xdp_md *context, struct cpu *cpu)
{
	enum { MOST_OPTIONS = 12, TIMESTAMP_SIZE = 10 };

	if (!cpu)
		return 0;

	const struct tcp *tcp = header_at(struct tcp, frame_of(context), cpu->packet.l4);

	if (!tcp)
		return 0;

	__u32 sequence = bpf_ntohl(tcp->sequence), size = (tcp->words >> 4) * 4, at = sizeof(*tcp);

	if (bpf_xdp_load_bytes(context, cpu->packet.l4, cpu->scratch, within(size - 1, 64) + 1))
		return 0;
	for (int i = 0; i < MOST_OPTIONS && at + TIMESTAMP_SIZE <= size; i++) {
		const __u8 *value = cpu->scratch + within(at, 64) + 2;

		at = skip_option(cpu, at);
		if (!at)
			return (int)stamp_of(true, (__u32)value[0] << 24 | value[1] << 16,
					     sequence);
	}
	return (int)stamp_of(false, 0, sequence);
}

/* Whether cpu->last_port, which an earlier configuration may have given out, is still NAT's. */
GLOBAL_FUNC int may_reuse_port(const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return false;

	const struct nat *nat = &root->nat;
	const struct port_wish *wish = &cpu->last_port;
	bool ipv6 = cpu->packet.flow.ipv6;
	__u32 port = bpf_ntohs(wish->port), choices = nat->source_count[ipv6];

	if (port < bpf_ntohs(root->nat_ports[0]) ||
	    port > bpf_ntohs(root->nat_ports[within(nat->port_count - 1, 1 << 16)]))
		return false;
	for (__u32 i = 0; i < choices && i < MAX_NAT_SOURCES; i++)
		if (nat->source_choices[ipv6][i] == wish->source)
			return true;
	return !choices &&
	       wish->source == path_to(root, backend_at(root, cpu->packet.backend))->nat_source;
}

/* Makes sure that the client's flow has an entry. Returns why not, if it cannot. */
GLOBAL_FUNC int open_flow(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return DROP_NAT_FULL;

	const struct backend_slot *backend = backend_at(root, cpu->packet.backend);
	struct port_search *search = &opening_of(cpu)->search;

	if (!backend->path && !(backend->flags & BACKEND_LOCAL))
		return cpu->packet.backend ? DROP_NO_NEXT_HOP : DROP_NO_BACKEND;
	*search = (struct port_search){ .now = tick_now(cpu) };
	if (cpu->packet.flow.protocol == IPPROTO_TCP)
		search->stamp = read_stamp(context, cpu);
	if (rule_at(root, cpu->packet.rule)->flags & RULE_KEEPS_CLIENT)
		search->wish =
			(struct port_wish){ cpu->packet.flow.source_port, CLIENT_AS_SOURCE, true };
	else if (cpu->last_port.port && may_reuse_port(root, cpu))
		search->wish = cpu->last_port;
	cpu->last_port.port = 0;
	return open_entry(context, false, root, cpu);
}
