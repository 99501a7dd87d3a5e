/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The life of a NAT entry: opening it with a port, finding it from a reply, and ageing it. */
#pragma once

#include "entries.h"
#include "nat_entry.h"

#define UDP_REPLY_GRACE TICKS(1)
#define FRAGMENT_LIFE TICKS(2)

enum { GENERATION_BITS = 7 };

INLINE void backend_side(struct flow *to, const struct root *root, const struct flow *flow,
			 __u32 backend, __u32 source, __be16 port)
{
	translate_flow(to, flow, backend_at(root, backend),
		       &root->nat.sources[within(source, SOURCE_SLOTS)], port);
}

/* A backend's ports are taken in turn, and each 256 have neighbouring words. So the part of the
 * index that is in use stays in the CPU's caches, and a reply waits for memory once, not twice. */
INLINE __u32 *reply_word(const struct table_place *table, const struct table_array *array,
			 const struct flow *reply)
{
	struct flow group = *reply;

	group.ports &= ~port_pair(0, bpf_htons(0xff));

	__u64 hash = table_hash(table, &group);
	__u32 word = hash + bpf_ntohs(reply->destination_port);
	union bucket *bucket = bucket_at(array, array->buckets + scale(hash, array->reply_buckets));

	return bucket ? &bucket->replies[within(word, REPLIES_PER_BUCKET)] : nullptr;
}

/* How the reply index names an entry that is being written to the newest array. */
INLINE __u32 name_entry(const struct table_place *table, __u64 hash, __u32 way,
			union entry_state *state)
{
	__u32 number = scale(hash, newest(table)->buckets) * BUCKET_WAYS + way;

	/* The first entry's first name would read as a free word. */
	if (!number && !state->generation)
		state->generation++;
	return number << GENERATION_BITS | state->generation;
}

/* The entry that a word of the reply index names, unless it has been reused since. */
INLINE struct entry *named_entry(const struct table_array *array, __u32 name,
				 union entry_state *state)
{
	union bucket *bucket = bucket_at(array, (name >> GENERATION_BITS) / BUCKET_WAYS);

	if (!bucket)
		return nullptr;

	struct entry *entry = entry_at(bucket, name >> GENERATION_BITS);

	*state = state_of(entry);
	return state->generation == (name & ((1 << GENERATION_BITS) - 1)) ? entry : nullptr;
}

INLINE struct entry *find_reply_in(const struct root *root, const struct table_array *array,
				   const struct flow *reply, __u32 now, struct flow *client,
				   union entry_state *state)
{
	const __u32 *word = reply_word(&root->nat.table, array, reply);
	__u32 name = word ? READ_ONCE(*word) : 0;
	struct entry *entry = name ? named_entry(array, name, state) : nullptr;
	struct flow request;

	if (!entry || state->deadline <= now)
		return nullptr;
	*client = entry->flow;
	backend_side(&request, root, client, state->backend, entry->source, entry->port);
	return address_equal(&request.source, &reply->destination) &&
			       address_equal(&request.destination, &reply->source) &&
			       request.ports ==
				       port_pair(reply->destination_port, reply->source_port) &&
			       request.protocol == reply->protocol && request.ipv6 == reply->ipv6 &&
			       is_same_entry(entry, *state)
		       ? entry
		       : nullptr;
}

/* The older array that has the reply's entry, or 0. `client` is scratch space. */
GLOBAL_FUNC int older_array_with_reply(const struct root *root, const struct flow *reply, __u32 now,
				       struct flow *client)
{
	union entry_state state;

	if (!root || !reply || !client)
		return 0;
	EACH_OLDER_ARRAY(i, &root->nat.table)
		if (find_reply_in(root, &root->nat.table.arrays[i], reply, now, client, &state))
			return (int)i;
	return 0;
}

/* Finds the entry of a backend's packet, and sets `client` to the flow as the client sent it. */
INLINE struct entry *find_reply(const struct root *root, const struct flow *reply, __u32 now,
				struct flow *client, union entry_state *state)
{
	const struct table_place *table = &root->nat.table;

	if (is_resizing(table)) {
		__u32 older = older_array_with_reply(root, reply, now, client);
		struct entry *entry = older ? find_reply_in(root, array_at(table, older), reply,
							    now, client, state)
					    : nullptr;

		if (entry)
			return entry;
	}
	return find_reply_in(root, newest(table), reply, now, client, state);
}

/* Whether a socket of this host would take that packet. */
GLOBAL_FUNC int host_would_take(struct xdp_md *context, const struct flow *reply)
{
	struct bpf_sock_tuple tuple;
	struct bpf_sock *socket;
	__u32 size = sizeof(tuple.ipv6);

	if (!reply)
		return true;
	__builtin_memcpy(&tuple.ipv6, reply, sizeof(tuple.ipv6));
	if (!reply->ipv6) {
		size = sizeof(tuple.ipv4);
		tuple.ipv4.saddr = reply->source.words[3];
		tuple.ipv4.daddr = reply->destination.words[3];
		tuple.ipv4.sport = reply->source_port;
		tuple.ipv4.dport = reply->destination_port;
	}
	if (reply->protocol == IPPROTO_TCP)
		socket = bpf_skc_lookup_tcp(context, &tuple, size, BPF_F_CURRENT_NETNS, 0);
	else
		socket = bpf_sk_lookup_udp(context, &tuple, size, BPF_F_CURRENT_NETNS, 0);
	if (socket)
		bpf_sk_release(socket);
	return socket != nullptr;
}

/* A search for a source address and port. */
struct port_search {
	struct flow reply;
	__u32 name; /* of the new entry, for the reply index */
	__u32 now;
	__u32 cursor;
	__u32 evicts_until; /* the latest tick at which a holder may have begun to give way */
	__u32 source;
	__u32 evicted; /* how many flows gave up their port */
};

/* Frees a word of an array's reply index, if the entry that it names may give way. */
INLINE bool evict_holder(const struct table_array *array, __u32 name, struct port_search *search)
{
	union entry_state state = { 0 };
	struct entry *holder = name ? named_entry(array, name, &state) : nullptr;

	/* Even an expired holder is ended first, or a CPU whose clock is behind could revive it. */
	opaque(holder);
	if (!holder || !state.deadline || state.deadline == DEADLINE_MOVED)
		return true;

	__u32 tick = yields_at(holder, state, true, search->now);

	if (tick > search->evicts_until || !end_entry(holder, state))
		return false;
	search->evicted += tick != 0;
	return true;
}

/* A flow that has not been moved yet still has its port. */
GLOBAL_FUNC int is_free_in_older_arrays(const struct table_place *table, struct port_search *search)
{
	if (!table || !search)
		return false;
	EACH_OLDER_ARRAY(i, table) {
		const __u32 *word = reply_word(table, &table->arrays[i], &search->reply);

		if (!word || !evict_holder(&table->arrays[i], READ_ONCE(*word), search))
			return false;
	}
	return true;
}

/* The reply's word in the newest array, if it is free. Taking it is a swap from `name`. */
INLINE __u32 *free_reply_word(const struct table_place *table, struct port_search *search,
			      __u32 *name)
{
	__u32 *word = reply_word(table, newest(table), &search->reply);

	if (!word)
		return nullptr;
	*name = READ_ONCE(*word);
	return *name == search->name || evict_holder(newest(table), *name, search) ? word : nullptr;
}

INLINE void propose_port(const struct root *root, struct cpu *cpu, struct port_search *search)
{
	const struct packet *packet = &cpu->packet;
	const struct nat *nat = &root->nat;
	bool ipv6 = packet->flow.ipv6;
	__u32 choices = nat->source_count[ipv6], turn = search->cursor;
	struct flow *request = (void *)cpu->scratch;

	if (choices) {
		search->source = nat->source_choices[ipv6][within(turn % choices, MAX_NAT_SOURCES)];
		turn /= choices;
	} else {
		search->source = path_to(root, backend_at(root, packet->backend))->nat_source;
	}
	backend_side(request, root, &packet->flow, packet->backend, search->source,
		     nat->ports[within(turn % nat->port_count, 1 << 16)]);
	flow_reverse(&search->reply, request);
}

GLOBAL_FUNC int try_port(struct xdp_md *context, const struct root *root, struct cpu *cpu,
			 struct port_search *search)
{
	if (!root || !cpu || !search)
		return false;
	propose_port(root, cpu, search);
	if (is_resizing(&root->nat.table) && !is_free_in_older_arrays(&root->nat.table, search))
		return false;

	__u32 name = 0;
	__u32 *word = free_reply_word(&root->nat.table, search, &name);

	return word && !host_would_take(context, &search->reply) &&
	       __sync_val_compare_and_swap(word, name, search->name) == name;
}

/* Takes the backend's next port in turn, or else jumps about by a prime, which in a small range
 * tries every port. After a few tries, closed and stalled flows have to give theirs up, and only
 * after more do those whose handshake may still be under way. */
GLOBAL_FUNC int find_port(struct xdp_md *context, const struct root *root, struct cpu *cpu,
			  struct port_search *search)
{
	enum { STRIDE = 1000003, FREE_TRIES = 4, STALE_TRIES = 16, ANY_TRIES = 64 };
	struct shared *state = element(&shared, 0);

	if (!cpu || !search || !state)
		return false;
	search->cursor =
		__sync_fetch_and_add(&state->cursors[within(cpu->packet.backend, CURSOR_SLOTS)], 1);
	for (int i = 0; i < FREE_TRIES + STALE_TRIES + ANY_TRIES; i++, search->cursor += STRIDE) {
		if (i == FREE_TRIES && search->now > HANDSHAKE_GRACE)
			search->evicts_until = search->now - HANDSHAKE_GRACE;
		if (i == FREE_TRIES + STALE_TRIES)
			search->evicts_until = search->now;
		if (try_port(context, root, cpu, search))
			return true;
	}
	return false;
}

INLINE int fill_entry(struct xdp_md *context, const struct root *root, struct cpu *cpu,
		      union bucket *bucket, __u64 hash, __u32 now)
{
	struct packet *packet = &cpu->packet;
	struct vacancy vacancy = { .hash = hash, .now = now, .nat = true, .yields_at = now + 1 };
	int way = claim_way(bucket, &packet->flow, &vacancy);

	if (way == NO_WAY)
		return DROP_NAT_FULL;

	struct entry *entry = entry_at(bucket, way);
	union entry_state state = vacancy.state;
	struct port_search *search = (void *)cpu->scratch + SCRATCH_BYTES;

	*search = (struct port_search){ .name = name_entry(&root->nat.table, hash, way, &state),
					.now = now,
					.evicted = vacancy.yields_at != 0 };

	bool found = find_port(context, root, cpu, search);

	cpu->events[EVENT_EVICTED] += search->evicted;
	if (!found) {
		end_entry(entry, vacancy.state);
		return DROP_NAT_NO_PORT;
	}
	entry->port = search->reply.destination_port;
	entry->source = search->source;
	entry->yields_at = now + UDP_REPLY_GRACE;
	state.deadline = now + HALF_OPEN_LIFE;
	state.flags = ENTRY_WEAK;
	state.backend = packet->backend;
	swap_state(entry, vacancy.state, state);
	count_new_flow(&root->nat.table, &cpu->events[EVENT_NAT_OPENED]);
	return DROP_NONE;
}

/* Makes sure that the packet's flow has an entry, for the packet's backend if it is new. */
GLOBAL_FUNC int open_flow(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return DROP_NAT_FULL;

	const struct table_place *table = &root->nat.table;
	__u64 hash = table_hash(table, &cpu->packet.flow);
	__u32 now = tick_now(cpu);
	const struct backend_slot *backend = backend_at(root, cpu->packet.backend);
	union bucket *bucket = bucket_for(newest(table), hash);
	int reason = DROP_NONE;

	if (!backend->path && !(backend->flags & BACKEND_LOCAL))
		return cpu->packet.backend ? DROP_NO_NEXT_HOP : DROP_NO_BACKEND;
	if (!bucket || !lock_bucket(bucket))
		return DROP_NAT_FULL;
	if (scan_bucket(bucket, &cpu->packet.flow, hash, now) == NO_WAY &&
	    !(is_resizing(table) && older_array_with(table, &cpu->packet.flow, hash, now)))
		reason = fill_entry(context, root, cpu, bucket, hash, now);
	unlock_bucket(bucket);
	return reason;
}

/* What a packet means for its entry. */
struct flow_event {
	__u32 now, timeout;
	__u8 protocol, tcp_flags, kind;
	bool from_backend;
	bool proves_handshake;
	bool one_reply;
};

/* A connection is established once the client has acknowledged the backend's SYN, which a sender
 * with a forged address cannot do. A side that goes on after its RST did not send it. */
INLINE union entry_state age_tcp(union entry_state state, struct flow_event event)
{
	__u32 fin = event.from_backend ? ENTRY_BACKEND_FIN : ENTRY_CLIENT_FIN;
	__u32 rst = event.from_backend ? ENTRY_BACKEND_RST : ENTRY_CLIENT_RST;
	__u32 flags = state.flags & ~(rst | ENTRY_WEAK), life = event.timeout;

	if (event.from_backend && event.tcp_flags & TCP_SYN)
		flags |= ENTRY_REPLIED;
	if (event.proves_handshake)
		flags |= ENTRY_ESTABLISHED;
	if (unlikely(event.tcp_flags & (TCP_FIN | TCP_RST)))
		flags |= event.tcp_flags & TCP_RST ? rst : fin;
	if (entry_closed(flags) || !(flags & ENTRY_ESTABLISHED)) {
		life = entry_closed(flags) ? CLOSED_LIFE : HALF_OPEN_LIFE;
		flags |= ENTRY_WEAK;
	}
	state.flags = flags;
	state.deadline = event.now + life;
	return state;
}

/* Resolvers send several queries from one port, so `udp_replies: 1` counts those still open. A
 * count that reaches its limit stays there. */
INLINE union entry_state age_udp(union entry_state state, struct flow_event event)
{
	__u32 flags = state.flags, open = flags & ENTRY_REQUESTS;

	state.deadline = event.now + event.timeout;
	if (event.from_backend)
		flags = (flags | ENTRY_REPLIED) & ~ENTRY_WEAK;
	if (event.one_reply && open != ENTRY_REQUESTS) {
		if (!event.from_backend)
			flags += ENTRY_ONE_REQUEST;
		else if (open > ENTRY_ONE_REQUEST)
			flags -= ENTRY_ONE_REQUEST;
		else
			state.deadline = event.kind == PACKET_WHOLE ? 0 : event.now + FRAGMENT_LIFE;
	}
	state.flags = flags;
	return state;
}

INLINE union entry_state aged(union entry_state state, struct flow_event event)
{
	return event.protocol == IPPROTO_TCP ? age_tcp(state, event) : age_udp(state, event);
}

/* After a lost race. Returns false if the entry has ended meanwhile. */
GLOBAL_FUNC int age_again(struct entry *entry, __u32 generation, const struct flow_event *event)
{
	for (int i = 0; entry && event && i < 4; i++) {
		union entry_state state = state_of(entry);

		if (state.generation != generation || state.deadline <= event->now)
			return false;
		if (swap_state(entry, state, aged(state, *event)))
			break;
	}
	return true;
}

/* If the entry has ended because it was moved, this ages its copy instead. */
GLOBAL_FUNC int age_copy(const struct entry *original, const struct flow_event *event)
{
	const struct root *root = inner_element(&roots, 0, 0);
	union entry_state state;

	if (!root || !original || !event || state_of(original).deadline != DEADLINE_MOVED)
		return false;

	const struct table_place *table = &root->nat.table;
	struct entry *copy = find_in_array(newest(table), &original->flow,
					   table_hash(table, &original->flow), event->now, &state);

	if (!copy)
		return false;
	copy->ack = original->ack; /* the packet may have set it too late for the move */
	return age_again(copy, state.generation, event);
}

INLINE struct flow_event flow_event_of(const struct packet *packet, const struct rule *rule,
				       __u32 now)
{
	return (struct flow_event){ .now = now,
				    .timeout = rule->timeout,
				    .protocol = packet->flow.protocol,
				    .tcp_flags = packet->tcp_flags,
				    .kind = packet->kind,
				    .one_reply = rule->flags & RULE_ONE_REPLY };
}

INLINE bool age(struct entry *entry, union entry_state state, struct flow_event event)
{
	union entry_state next = aged(state, event);

	if (next.word == state.word || likely(swap_state(entry, state, next)))
		return true;

	struct flow_event in_memory = event;

	return age_again(entry, state.generation, &in_memory) || age_copy(entry, &in_memory);
}

/* Ages the entry by a packet from its backend. */
INLINE void see_reply(struct frame frame, const struct packet *packet, const struct rule *rule,
		      struct entry *entry, union entry_state state, __u32 now)
{
	struct flow_event event = flow_event_of(packet, rule, now);

	if (unlikely(packet->tcp_flags & TCP_SYN) && !(state.flags & ENTRY_ESTABLISHED)) {
		const struct tcp *tcp = header_at(struct tcp, frame, packet->l4);

		if (tcp)
			entry->ack = bpf_ntohl(tcp->sequence) + 1;
	}
	event.from_backend = true;
	if (has_transport_header(packet))
		age(entry, state, event);
}

/* Ages the entry by a packet from its client. Returns false if the entry has ended meanwhile. */
INLINE bool see_request(struct frame frame, const struct packet *packet, const struct rule *rule,
			struct entry *entry, union entry_state state, __u32 now)
{
	const struct tcp *tcp = header_at(struct tcp, frame, packet->l4);
	const struct ethernet *ethernet = header_at(struct ethernet, frame, 0);
	struct flow_event event = flow_event_of(packet, rule, now);

	if (!has_transport_header(packet) || !ethernet)
		return true;
	if (tcp && packet->tcp_flags & TCP_ACK) {
		__u32 ack = bpf_ntohl(tcp->ack);

		/* With TCP Fast Open the client may acknowledge data too. */
		if (!(state.flags & ENTRY_ESTABLISHED))
			event.proves_handshake =
				state.flags & ENTRY_REPLIED && ack - entry->ack <= 0xffff;
		else if (rule->steer == STEER_SLOT)
			entry->ack = ack;
	}

	__u64 hop = *(const __u64 *)ethernet->source << 16 >> 16 | (__u64)packet->vlan << 48;

	if (entry->last_hop.word != hop || entry->interface != this_interface) {
		entry->last_hop.word = hop;
		entry->interface = this_interface;
	}
	return age(entry, state, event);
}
