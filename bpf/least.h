/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Chooses a new NAT flow's backend by load: `steer: least` and `max_connections`.
 * include/connections.h says how flows are counted. */
#pragma once

#include "answer.h"
#include "nat_flows.h"
#include "pick.h"

/* In a larger pool, the best of so many is as good as the best of all. The search goes further only
 * while all are full. */
enum { BACKENDS_COMPARED = 64, BACKENDS_TRIED = 1024 };

struct load_search {
	struct backend_load best; /* no backend while none has had room */
	__u32 open;
};

INLINE __u32 load_word(const struct root *root, const struct rule *rule, __u32 index)
{
	return far_word(root, &rule->loads, index);
}

/* Returns whether the search has found any backend so far. */
GLOBAL_FUNC int consider_load(const struct root *root, const struct rule *rule,
			      struct load_search *search, __u32 index)
{
	const struct shared *state = element(&shared, 0);

	if (!root || !rule || !search || !state)
		return false;

	const struct backend_load *load =
		(const void *)words_at(root, &rule->loads, 1 + LOAD_WORDS * index);

	if (!load)
		return false;

	__s32 count = READ_ONCE(state->connections[within(load->backend, BACKEND_SLOTS)]);
	__u64 open = count < 0 ? 0 : count;

	if ((!load->most || open < load->most) &&
	    (!search->best.backend ||
	     open * search->best.weight < (__u64)search->open * load->weight))
		*search = (struct load_search){ *load, open };
	return search->best.backend != NO_BACKEND;
}

GLOBAL_FUNC int index_of_load(const struct root *root, const struct rule *rule, __u32 backend)
{
	if (!root || !rule)
		return 0;
	return (int)LAST_NOT_ABOVE(
		0, load_word(root, rule, 0), 17, i,
		below(load_word(root, rule, 1 + LOAD_WORDS * i), backend + 1ULL));
}

/* The ring's owner wins a tie, so idle backends get flows by their weights. Returns false if every
 * backend is full. */
GLOBAL_FUNC int choose_by_load(const struct root *root, struct packet *packet,
			       struct load_search *search)
{
	if (!root || !packet || !search)
		return false;

	const struct rule *rule = rule_at(root, packet->rule);
	__u32 count = load_word(root, rule, 0), first = index_of_load(root, rule, packet->owner);

	*search = (struct load_search){ 0 };
	for (__u32 i = 0; i < BACKENDS_TRIED && i < count; i++)
		if (consider_load(root, rule, search, (first + i) % count) &&
		    (i + 1 >= BACKENDS_COMPARED || (!i && rule->steer != STEER_LEAST)))
			break;
	if (search->best.backend != packet->owner || rule->steer == STEER_LEAST)
		packet->choice = CHOICE_LOAD;
	packet->backend = search->best.backend;
	return packet->backend != NO_BACKEND;
}

/* Counts the flow before it has an entry, so that two CPUs cannot both take a backend's last place.
 * Returns false if every backend is full. */
GLOBAL_FUNC int take_place(const struct root *root, struct cpu *cpu)
{
	struct load_search search;

	for (int i = 0; cpu && i < 4 && choose_by_load(root, &cpu->packet, &search); i++) {
		__s32 before = count_connection(cpu->packet.backend, 1);

		if (!search.best.most || before < (__s32)search.best.most) {
			cpu->packet.owner = cpu->packet.backend;
			return true;
		}
		count_connection(cpu->packet.backend, -1);
	}
	return false;
}

/* Like open_flow(), but where the rule goes by load it may choose another backend. */
INLINE int open_flow_by_load(struct xdp_md *context, const struct root *root, struct cpu *cpu,
			     const struct rule *rule)
{
	if (likely(!rule->loads.bits))
		return open_flow(context, root, cpu);
	if (!take_place(root, cpu))
		return DROP_BACKENDS_FULL;

	__u64 opened = cpu->events[EVENT_NAT_OPENED];
	int reason = open_flow(context, root, cpu);

	if (cpu->events[EVENT_NAT_OPENED] == opened)
		count_connection(cpu->packet.backend, -1);
	return reason;
}

INLINE int refuse_as_full(struct xdp_md *context, struct cpu *cpu)
{
	return OUTCOME(answer_refusal(context, cpu) & 0xff, DROP_BACKENDS_FULL);
}
