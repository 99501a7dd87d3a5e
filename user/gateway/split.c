#include "gateway/split.h"

#include "gateway/forward.h"
#include "gateway/order.h"
#include "redis/key.h"

/* Keys and groups are numbered from 1, so that 0 ends a list. */
struct split_key {
	uint32_t offset, size; /* of its arguments in the command, as they are on the wire */
	uint32_t next;	       /* in its group */
	uint16_t slot, asked;
	bool apart; /* its slot is migrating, so its neighbours may be on another node */
	bool answered;
	uint32_t value_size;
	size_t value_offset;
};

/* One command to a node. With no keys it is an ASKING. */
struct split_group {
	uint32_t first, last, count;
	uint32_t next; /* for its node */
	uint16_t slot;
};

struct split {
	struct buffer keys, groups, wire, values;
	uint32_t key_count, stride;
	uint32_t name_offset, name_size;
	enum merge merge;
	bool writes;
	uint64_t sum;
};

/* Most pieces are shorter than this, and a copy of a fixed size takes no call and no branch. Every
 * buffer that such a copy touches has this much room past its end. */
enum { SHORT_COPY = 64 };

static inline char *copy(char *to, const char *from, size_t size)
{
	if (size <= SHORT_COPY)
		memcpy(to, from, SHORT_COPY);
	else
		memcpy(to, from, size);
	return to + size;
}

static struct split_key *keys_of(const struct split *split)
{
	return (struct split_key *)split->keys.block;
}

static struct split_group *groups_of(const struct split *split)
{
	return (struct split_group *)split->groups.block;
}

struct split_plan {
	struct split_group *groups;
	uint32_t group_count, node_count;
	uint16_t *nodes;
	struct routes *routes;
};

static uint32_t add_group(struct split_plan *plan, uint16_t number, uint16_t slot)
{
	struct node_state *node = &plan->routes->nodes[number];
	uint32_t index = ++plan->group_count;

	plan->groups[index] = (struct split_group){ .slot = slot };
	if (node->first_group) {
		plan->groups[node->last_group].next = index;
	} else {
		node->first_group = index;
		plan->nodes[plan->node_count++] = number;
	}
	return node->last_group = index;
}

/* group_of_slot is never cleared: an entry counts only if that group is for that slot. */
static uint32_t group_for(struct split_plan *plan, struct worker *worker,
			  const struct split_key *key, uint16_t spare_node)
{
	uint32_t *known = &worker->group_of_slot[key->slot];
	uint16_t node = plan->routes->owners[key->slot];

	if (node == NO_NODE)
		node = spare_node;
	if (key->asked != NO_NODE) {
		node = key->asked;
		add_group(plan, node, NO_SLOT);
	}
	if (key->apart)
		return add_group(plan, node, NO_SLOT);
	if (*known - 1 >= plan->group_count || plan->groups[*known].slot != key->slot)
		*known = add_group(plan, node, key->slot);
	return *known;
}

static void group_keys(struct redis_request *request, struct split_plan *plan, uint16_t spare_node)
{
	struct split *split = request->state;
	struct split_key *keys = keys_of(split);

	for (uint32_t i = 1; i <= split->key_count; i++) {
		if (keys[i].answered)
			continue;

		struct split_group *group = &plan->groups[group_for(plan, request->client->worker,
								    &keys[i], spare_node)];

		*(group->count++ ? &keys[group->last].next : &group->first) = i;
		group->last = i;
		keys[i].next = 0;
		keys[i].asked = NO_NODE;
		if (group->count == 2)
			order_note_multi_key(request->client, group->slot, split->writes);
	}
}

static char *write_group(const struct redis_request *request, const struct split_group *group,
			 char *at)
{
	const struct split *split = request->state;
	const struct split_key *keys = keys_of(split);
	const char *command = buffer_data(&request->command);

	if (!group->count)
		return mempcpy(at, ASKING, strlen(ASKING));
	at = write_header(at, '*', 1 + group->count * split->stride);
	at = copy(at, command + split->name_offset, split->name_size);
	for (uint32_t i = group->first; i; i = keys[i].next)
		at = copy(at, command + keys[i].offset, keys[i].size);
	return at;
}

static void send_groups(struct redis_request *request, const struct split_plan *plan)
{
	struct split *split = request->state;
	size_t most = buffer_size(&request->command) + SHORT_COPY +
		      (size_t)plan->group_count * (MAX_HEADER + split->name_size);
	char *at = buffer_reserve(&split->wire, most);

	for (uint32_t i = 0; i < plan->node_count; i++) {
		struct node_state *node = &plan->routes->nodes[plan->nodes[i]];
		const char *start = at;
		uint32_t replies = 0;

		for (uint32_t g = node->first_group; g; g = plan->groups[g].next, replies++)
			at = write_group(request, &plan->groups[g], at);
		request_send(request, request_upstream(request, plan->nodes[i]),
			     (struct text){ start, at - start }, replies)
			->cursor = node->first_group;
		node->first_group = 0;
	}
}

static void split_send(struct redis_request *request)
{
	struct split *split = request->state;
	struct worker *worker = request->client->worker;
	size_t most_groups = 1 + (size_t)split->key_count * (request->attempts ? 2 : 1);
	g_auto(Buffer) nodes = { 0 };

	request->slot = NO_SLOT;

	uint16_t spare_node = request_node(request);
	struct split_plan plan = {
		.groups = (void *)buffer_reserve(&split->groups,
						 most_groups * sizeof(struct split_group)),
		.nodes = (void *)buffer_reserve(&nodes,
						worker->routes.node_count * sizeof(uint16_t)),
		.routes = &worker->routes,
	};

	if (spare_node == NO_NODE)
		return;
	group_keys(request, &plan, spare_node);
	send_groups(request, &plan);
	if (!request->attempts) {
		observe(&worker->stats.batch_slots, plan.group_count);
		observe(&worker->stats.batch_nodes, plan.node_count);
	}
}

static void take_error(struct redis_request *request, const struct part *part,
		       const struct split_group *group, struct text error)
{
	struct split_key *keys = keys_of(request->state);
	struct redirect redirect = request_redirect(request, part, keys[group->first].slot, error);

	if (redirect.kind == REDIRECT_NONE)
		request_fail(request, error);
	for (uint32_t i = group->first; i; i = keys[i].next) {
		keys[i].apart |= redirect.kind != REDIRECT_MOVED;
		keys[i].asked = redirect.asked;
	}
}

static bool take_values(struct split *split, const struct split_group *group, struct text reply)
{
	struct split_key *keys = keys_of(split);
	size_t offset = buffer_size(&split->values);

	/* Most groups have one key, whose value is the rest of the reply. */
	if (group->count == 1 && reply.size > 4 && !memcmp(reply.data, "*1\r\n", 4)) {
		keys[group->first].value_offset = offset;
		keys[group->first].value_size = reply.size - 4;
		buffer_append(&split->values, reply.data + 4, reply.size - 4);
		return true;
	}

	struct token header = token_next(&reply);

	if (header.type != '*' || header.number != group->count)
		return false;
	buffer_append(&split->values, reply.data, reply.size);
	for (uint32_t i = group->first; i; i = keys[i].next) {
		keys[i].value_offset = offset;
		keys[i].value_size = value_size(reply);
		reply = (struct text){ reply.data + keys[i].value_size,
				       reply.size - keys[i].value_size };
		offset += keys[i].value_size;
	}
	return true;
}

static void split_reply(struct redis_request *request, struct part *part, struct io_frame *frame)
{
	struct split *split = request->state;
	const struct split_group *group = &groups_of(split)[part->cursor];
	struct text reply = frame_text(frame);

	part->cursor = group->next;
	if (!group->count)
		return;
	if (is_error(reply)) {
		take_error(request, part, group, reply);
		return;
	}
	if (split->merge == MERGE_SUM)
		split->sum += token_next(&reply).number;
	else if (split->merge == MERGE_LIST && !take_values(split, group, reply))
		request_fail(request, LITERAL("-ERR a node's reply does not fit the command\r\n"));
	for (uint32_t i = group->first; i; i = keys_of(split)[i].next)
		keys_of(split)[i].answered = true;
}

static void put_values(struct split *split, struct buffer *out)
{
	const struct split_key *keys = keys_of(split);
	char *at = buffer_reserve(out, MAX_HEADER + buffer_size(&split->values) + SHORT_COPY);

	buffer_reserve(&split->values, SHORT_COPY);
	at = write_header(at, '*', split->key_count);
	for (uint32_t i = 1; i <= split->key_count; i++)
		at = copy(at, split->values.block + keys[i].value_offset, keys[i].value_size);
	out->end = at - out->block;
}

static void split_finish(struct redis_request *request)
{
	struct split *split = request->state;

	if (request->failed)
		return;
	if (split->merge == MERGE_LIST)
		put_values(split, &request->reply);
	else if (split->merge == MERGE_SUM)
		put_header(&request->reply, ':', split->sum);
	else
		put_raw(&request->reply, "+OK\r\n");
	buffer_clear(&split->values);
}

static uint32_t end_of(const struct redis_call *call, uint32_t argument)
{
	return call->arguments[argument].offset + call->arguments[argument].size + 2;
}

/* False if some key has to wait. */
static bool list_keys(struct client *client, const struct redis_call *call, struct split *split)
{
	struct split_key *keys =
		buffer_extend(&split->keys, (split->key_count + 1) * sizeof(*keys));
	bool conflicts = false;

	for (uint32_t i = 1, argument = 1; i <= split->key_count; i++, argument += split->stride) {
		struct text name = call_argument(call, argument);
		uint32_t offset = end_of(call, argument - 1);

		keys[i] = (struct split_key){ offset,
					      end_of(call, argument + split->stride - 1) - offset,
					      .slot = key_slot(name.data, name.size),
					      .asked = NO_NODE };
		conflicts |= order_conflicts(client, keys[i].slot, split->writes);
	}
	for (uint32_t i = 1; i <= split->key_count && !conflicts; i++)
		count(&client->worker->stats.slot_keys[keys[i].slot], 1);
	return !conflicts;
}

bool handle_split(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	static const struct request_kind kind = { split_send, split_reply, split_finish,
						  RETRY_UNSENT, .buffers = 4 };
	uint32_t stride = spec->merge == MERGE_ALL_SUCCEEDED ? 2 : 1;
	bool alone = call->frame.size > LARGEST_SHARED_REQUEST;
	const char *name = memchr(call->frame.data, '$', call->frame.size);
	struct split split = { .key_count = (call->count - 1) / stride,
			       .stride = stride,
			       .name_offset = name - call->frame.data,
			       .name_size = call->frame.data + end_of(call, 0) - name,
			       .merge = spec->merge,
			       .writes = !(spec->flags & COMMAND_READS) };

	if ((call->count - 1) % stride) {
		put_error(client_reply(client), "ERR wrong number of arguments for '%s' command",
			  spec->name);
		return true;
	}
	if (split.key_count == 1)
		return handle_forward(client, spec, call);
	if ((alone && !order_take_turn(client)) || !list_keys(client, call, &split)) {
		buffer_clear(&split.keys);
		return false;
	}

	struct redis_request *request = request_new(client, &kind, sizeof(split));

	*(struct split *)request->state = split;
	request->alone = alone;
	frame_keep(&call->frame, &request->command);
	buffer_reserve(&request->command, SHORT_COPY);
	request_launch(request);
	return true;
}
