/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Finds a source address and port for a new NAT entry, taking it from another if need be. */
#pragma once

#include "nat_index.h"

/* A search for a source address and port. */
struct port_search {
	struct flow reply;
	__u32 name;	/* of the new entry, for the reply index */
	__u32 old_name; /* what the reply's word there holds now */
	__u32 now;
	__u32 cursor;
	__u32 source;
	__u32 evicts;  /* the firmest enum nat_hold that gives way to this try */
	__u32 evicted; /* how many flows gave up their port */
	__u32 stamp;   /* of the SYN; see stamp_of() */
	__u32 attempt;
	struct port_wish wish;
};

/* The tries are made in rounds, each of which takes ports from firmer holders than the last. An
 * exchange that looks over may yet go on, so UDP has a round of its own first, for a free port. */
enum {
	FREE_TRIES = 12,
	SPENT_TRIES = 4,
	STALLED_TRIES = SPENT_TRIES + 16,
	WAITING_TRIES = STALLED_TRIES + 32,
	ALL_TRIES = WAITING_TRIES + 32,
};

/* A backend ends a TIME_WAIT early for a SYN that is later than the old connection: by its
 * timestamp if both have one, and else by its sequence number (RFC 6191). Any other SYN costs the
 * client a reset and a retry. So a closed entry keeps the upper half of each number as a stamp,
 * with 0 for no timestamp. */
INLINE __u32 stamp_of(bool has_timestamp, __u32 timestamp, __u32 sequence)
{
	return (has_timestamp ? (timestamp | 0x10000) & 0xffff0000 : 0) | sequence >> 16;
}

/* The first round takes only a port that the same clock has used. Otherwise the client whose clock
 * is ahead would come to have them all, and leave none that the others can follow on. */
INLINE bool ends_time_wait(__u32 old, const struct port_search *search)
{
	__u32 stamp = search->stamp;

	if (!(old >> 16) || !(stamp >> 16))
		return (__s16)(stamp - old) > 0;

	__u16 ahead = (stamp >> 16) - (old >> 16);

	return ahead <= (search->evicts == HOLD_SPENT ? 2 : 0x7ff0);
}

/* Frees a word of an array's reply index, if the entry that it names may give way. */
GLOBAL_FUNC int evict_holder(const struct table_array *array, __u32 name,
			     struct port_search *search)
{
	if (!array || !search)
		return false;

	union entry_state state = { 0 };
	struct entry *holder = name ? named_entry(array, name, &state) : nullptr;

	/* Even an expired holder is ended first, or a CPU whose clock is behind could revive it. */
	opaque(holder);
	if (!holder || !state.deadline || state.deadline == DEADLINE_MOVED)
		return true;

	enum nat_hold hold = hold_of(holder, state, search->now);

	if (hold == HOLD_TIME_WAIT && search->evicts)
		hold = ends_time_wait(holder->ack, search) ? HOLD_SPENT : HOLD_WAITING;
	if (hold && holder->flow.protocol != search->reply.protocol && hold < HOLD_WAITING)
		hold = HOLD_WAITING; /* it only shares the word, and another port will do */
	if (hold > search->evicts || !end_entry(holder, state))
		return false;
	if (unlikely(owes_resets(holder, state)))
		notify_controller(holder, state);
	search->evicted += hold != HOLD_NONE;
	return true;
}

/* A flow that has not been moved yet still has its port. */
INLINE bool is_free_in_older_arrays(const struct table_place *table, struct port_search *search)
{
	EACH_OLDER_ARRAY(i, table) {
		const __u32 *word = reply_word(table, &table->arrays[i], &search->reply);

		if (!word || !evict_holder(&table->arrays[i], READ_ONCE(*word), search))
			return false;
	}
	return true;
}

/* Makes the reply's word in the newest array free, if its holder gives way. */
INLINE bool free_reply_word(const struct table_place *table, struct port_search *search)
{
	const __u32 *word = reply_word(table, newest(table), &search->reply);

	if (!word)
		return false;
	search->old_name = READ_ONCE(*word);
	return !search->old_name || search->old_name == search->name ||
	       evict_holder(newest(table), search->old_name, search);
}

/* Fails if another CPU has taken the word since it was freed. */
INLINE bool take_reply_word(const struct table_place *table, const struct port_search *search)
{
	__u32 *word = reply_word(table, newest(table), &search->reply);

	return word && __sync_val_compare_and_swap(word, search->old_name, search->name) ==
			       search->old_name;
}

/* Takes the backend's next port in turn, and after that jumps about by a prime, which in a small
 * range tries every port. */
INLINE __be16 next_port(const struct root *root, __u32 backend, bool ipv6,
			struct port_search *search)
{
	enum { STRIDE = 1000003 };
	const struct nat *nat = &root->nat;
	struct shared *state = element(&shared, 0);
	__u32 choices = nat->source_count[ipv6];

	if (state && search->attempt == 1)
		search->cursor =
			__sync_fetch_and_add(&state->cursors[within(backend, CURSOR_SLOTS)], 1);
	else
		search->cursor += STRIDE;

	__u32 turn = search->cursor;

	if (search->wish.keeps_source) {
		search->source = search->wish.source;
	} else if (choices) {
		search->source = nat->source_choices[ipv6][within(turn % choices, MAX_NAT_SOURCES)];
		turn /= choices;
	} else {
		search->source = path_to(root, backend_at(root, backend))->nat_source;
	}
	return root->nat_ports[within(turn % nat->port_count, 1 << 16)];
}

/* Makes the search's next try, for cpu->packet. Attempt 0 is for the port that it wishes for. */
GLOBAL_FUNC int propose_port(const struct root *root, struct cpu *cpu, struct port_search *search)
{
	if (!root || !cpu || !search)
		return false;

	const struct packet *packet = &cpu->packet;
	struct flow *request = (void *)cpu->scratch;
	int attempt = (int)search->attempt;
	__be16 port = search->wish.port;

	search->source = search->wish.source;
	if (attempt)
		port = next_port(root, packet->backend, packet->flow.ipv6, search);
	if (packet->flow.protocol == IPPROTO_UDP)
		attempt -= FREE_TRIES + 1;
	search->evicts = attempt < 0		    ? HOLD_NONE
			 : attempt <= SPENT_TRIES   ? HOLD_SPENT
			 : attempt <= STALLED_TRIES ? HOLD_STALLED
			 : attempt <= WAITING_TRIES ? HOLD_WAITING
						    : HOLD_IDLE;
	backend_side(request, root, &packet->flow, backend_at(root, packet->backend),
		     search->source, port);
	flow_reverse(&search->reply, request);
	return true;
}

/* Whether the proposed port is free, or has been freed, of other entries. */
GLOBAL_FUNC int free_port(const struct table_place *table, struct port_search *search)
{
	return table && search && (!is_resizing(table) || is_free_in_older_arrays(table, search)) &&
	       free_reply_word(table, search);
}

/* Fails if the host masquerades a flow with that port. */
GLOBAL_FUNC int take_port(const struct table_place *table, const struct port_search *search)
{
	if (!table || !search)
		return false;

	__u64 key = table_hash(table, &search->reply);
	const __u32 *deadline = bpf_map_lookup_elem(&masqueraded, &key);

	return !(deadline && *deadline > search->now) && take_reply_word(table, search);
}

/* Whether a socket of this host would take that packet. The context is XDP's or tc's. */
INLINE bool host_would_take(void *context, const struct flow *reply)
{
	struct bpf_sock_tuple tuple;
	struct bpf_sock *socket;
	__u32 size = sizeof(tuple.ipv6);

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

/* The verifier wants a function for each type of context. */
GLOBAL_FUNC int xdp_host_would_take(struct xdp_md *context, const struct flow *reply)
{
	return !reply || host_would_take(context, reply);
}

GLOBAL_FUNC int tc_host_would_take(struct __sk_buff *skb, const struct flow *reply)
{
	return !reply || host_would_take(skb, reply);
}

/* Makes the reply index name the new entry, at a port that is not in use by the host either. */
INLINE bool find_port(void *context, bool in_tc, const struct root *root, struct cpu *cpu,
		      struct port_search *search)
{
	for (__u32 i = !search->wish.port; i <= FREE_TRIES + ALL_TRIES; i++) {
		search->attempt = i;
		if (propose_port(root, cpu, search) && free_port(&root->nat.table, search) &&
		    !(in_tc ? tc_host_would_take(context, &search->reply)
			    : search->source != CLIENT_AS_SOURCE &&
				      xdp_host_would_take(context, &search->reply)) &&
		    take_port(&root->nat.table, search))
			return true;
	}
	return false;
}
