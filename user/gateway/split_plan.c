#include "gateway/split_plan.h"

#include "gateway/order.h"
#include "gateway/read.h"

struct split_plan {
	struct redis_request *request;
	struct worker *worker;
	struct split_group *groups;
	uint32_t group_count, node_count;
	uint16_t *nodes;
	uint16_t spare_node; /* for slots without an owner */
	bool spreads;	     /* reads may go to replicas */
};

bool split_take_turn(struct client *client, const struct split *split)
{
	const struct split_key *keys = split_keys(split);

	for (uint32_t i = 1; client->has_multi_key && i <= split->key_count; i++)
		if (order_conflicts(client, keys[i].slot, split->writes))
			return false;
	for (uint32_t i = 1; i <= split->key_count; i++)
		count(&client->worker->stats.slot_keys[keys[i].slot], 1);
	return true;
}

static uint32_t add_group(struct split_plan *plan, const struct split_key *key, uint16_t slot)
{
	struct routes *routes = &plan->worker->routes;
	bool asking = key->asked != NO_NODE;
	uint16_t number = asking ? key->asked : routes->owners[key->slot];
	uint32_t index = ++plan->group_count;

	if (number == NO_NODE)
		number = plan->spare_node;
	if (plan->spreads)
		number = read_node(plan->request, number, key->slot);

	struct node_state *node = &routes->nodes[number];

	plan->groups[index] = (struct split_group){ .slot = slot, .asking = asking };
	if (node->first_group) {
		plan->groups[node->last_group].next = index;
	} else {
		node->first_group = index;
		plan->nodes[plan->node_count++] = number;
	}
	return node->last_group = index;
}

/* group_of_slot is never cleared: an entry counts only if that group is for that slot. */
static uint32_t group_for(struct split_plan *plan, const struct split_key *key, bool whole_slots)
{
	uint32_t *known = &plan->worker->group_of_slot[key->slot];
	bool apart = key->apart && !whole_slots;

	if (!apart && *known - 1 < plan->group_count && plan->groups[*known].slot == key->slot)
		return *known;

	uint32_t index = add_group(plan, key, apart ? NO_SLOT : key->slot);

	if (!apart)
		*known = index;
	return index;
}

static void group_keys(struct split_plan *plan, const struct split *split)
{
	struct split_key *keys = split_keys(split);

	for (uint32_t i = 1; i <= split->key_count; i++) {
		if (keys[i].answered)
			continue;

		struct split_group *group =
			&plan->groups[group_for(plan, &keys[i], split->whole_slots)];

		*(group->count++ ? &keys[group->last].next : &group->first) = i;
		group->last = i;
		keys[i].next = 0;
		keys[i].asked = NO_NODE;
		if (group->count == 2)
			order_note_multi_key(plan->request->client, group->slot, split->writes);
	}
}

void split_send(struct redis_request *request, struct split *split, size_t per_group, size_t extra,
		group_sender *send)
{
	struct worker *worker = request->client->worker;
	g_auto(Buffer) nodes = { 0 };

	request->slot = NO_SLOT;

	struct split_plan plan = {
		.request = request,
		.worker = worker,
		.groups =
			(void *)buffer_reserve(&split->groups, (1 + (size_t)split->key_count) *
								       sizeof(struct split_group)),
		.nodes = (void *)buffer_reserve(&nodes,
						worker->routes.node_count * sizeof(uint16_t)),
		.spare_node = request_node(request),
		.spreads = read_spreads(request),
	};

	if (plan.spare_node == NO_NODE)
		return;
	group_keys(&plan, split);

	char *at = buffer_reserve(&split->wire, buffer_size(&request->command) + SHORT_COPY +
							extra + plan.group_count * per_group);

	for (uint32_t i = 0; i < plan.node_count; i++) {
		struct node_state *node = &worker->routes.nodes[plan.nodes[i]];

		at = send(request, plan.nodes[i], node->first_group, at);
		node->first_group = 0;
	}
	if (!request->attempts) {
		observe(&worker->stats.batch_slots, plan.group_count);
		observe(&worker->stats.batch_nodes, plan.node_count);
	}
}
