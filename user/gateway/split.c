#include "gateway/split.h"

#include "gateway/forward.h"
#include "gateway/order.h"
#include "gateway/read.h"
#include "gateway/split_plan.h"

struct split_state {
	struct split split;
	struct split_command command;
};

static char *send_groups(struct redis_request *request, uint16_t node, uint32_t first, char *at)
{
	const struct split_state *state = request->state;
	const struct split_group *groups = split_groups(&state->split);
	const char *start = at, *command = buffer_data(&request->command);
	struct split_key *keys = split_keys(&state->split);
	uint32_t replies = 0;

	for (uint32_t g = first; g; g = groups[g].next, replies++) {
		if (groups[g].asking) {
			at = stpcpy(at, ASKING);
			replies++;
		}
		at = split_command_write(&state->command, command,
					 (struct key_run){ keys, groups[g].first, groups[g].count },
					 at);
	}

	struct part *part = read_send(request, node, (struct text){ start, at - start }, replies);

	if (part)
		part->cursor = first;
	return at;
}

static void batch_send(struct redis_request *request)
{
	struct split_state *state = request->state;

	split_send(request, &state->split, strlen(ASKING) + split_command_overhead(&state->command),
		   split_command_repeats(&state->command, buffer_size(&request->command)),
		   send_groups);
}

static void take_error(struct redis_request *request, const struct part *part,
		       const struct split_group *group, struct text error)
{
	struct split_key *keys = split_keys(request->state);
	struct redirect redirect = request_redirect(request, part, keys[group->first].slot, error);

	if (redirect.kind == REDIRECT_NONE && !read_may_miss(request, error))
		request_fail(request, error);
	/* While a slot migrates, its keys may be on either node. */
	for (uint32_t i = group->first; i; i = keys[i].next) {
		keys[i].apart |= redirect.kind == REDIRECT_ASK || redirect.kind == REDIRECT_LATER;
		keys[i].asked = redirect.asked;
	}
}

static void batch_reply(struct redis_request *request, struct part *part, struct io_frame *frame)
{
	struct split_state *state = request->state;
	struct split_group *group = &split_groups(&state->split)[part->cursor];
	struct split_key *keys = split_keys(&state->split);
	struct text reply = frame_text(frame);

	if (group->asking) {
		group->asking = false;
		return;
	}
	part->cursor = group->next;
	if (is_error(reply)) {
		take_error(request, part, group, reply);
		return;
	}
	if (!split_command_take(&state->command,
				(struct key_run){ keys, group->first, group->count }, reply,
				&state->split.values))
		request_fail(request, LITERAL(MISFIT));
	for (uint32_t i = group->first; i; i = keys[i].next)
		keys[i].answered = true;
}

static void miss_unanswered(const struct redis_request *request, struct split *split)
{
	struct split_key *keys = split_keys(split);

	for (uint32_t i = 1; i <= split->key_count; i++) {
		if (keys[i].answered)
			continue;
		keys[i].value_offset = buffer_size(&split->values);
		read_put_miss(request, &split->values);
		keys[i].value_size = buffer_size(&split->values) - keys[i].value_offset;
	}
}

static void batch_finish(struct redis_request *request)
{
	struct split_state *state = request->state;

	if (request->failed)
		return;
	if (request->read_modes & COMMAND_MISSES)
		miss_unanswered(request, &state->split);
	split_command_merge(&state->command, split_keys(&state->split) + 1, &state->split.values,
			    request->login->resp3, &request->reply);
	buffer_clear(&state->split.values);
}

bool handle_split(struct client *client, const struct command_spec *spec, struct redis_call *call)
{
	static const struct request_kind kind = { batch_send, batch_reply, batch_finish,
						  RETRY_UNSENT, .buffers = SPLIT_BUFFERS };
	struct split_state state = { .split.writes = !(spec->flags & COMMAND_READS) };
	struct split_command *command = &state.command;
	bool alone = call->frame.size > LARGEST_SHARED_REQUEST;
	uint32_t read_modes = read_modes_for(client, spec);
	bool splits = split_command_read(command, spec, call, 0);

	if (!splits && !spec->keys.counted) {
		put_error(client_reply(client), "ERR wrong number of arguments for '%s' command",
			  spec->name);
		return true;
	}
	/* A node can combine the sets of one slot without sending them. */
	if (!splits || (command->key_count == 1 && !(read_modes & COMMAND_MISSES)) ||
	    (split_command_merges_sets(command) && !keys_are_scattered(spec, call)))
		return spec->flags & COMMAND_UNROUTED
			       ? msetex_as_script(client, spec, call, handle_forward)
			       : handle_forward(client, spec, call);
	if (alone && !order_take_turn(client))
		return false;
	state.split.key_count = command->key_count;
	buffer_extend(&state.split.keys, (command->key_count + 1) * sizeof(struct split_key));
	split_command_list_keys(command, call, 0, split_keys(&state.split) + 1);
	if (!split_take_turn(client, &state.split)) {
		buffer_clear(&state.split.keys);
		return false;
	}

	struct redis_request *request = request_new(client, &kind, sizeof(state));

	*(struct split_state *)request->state = state;
	request->alone = alone;
	request->read_modes = read_modes;
	frame_keep(&call->frame, &request->command);
	buffer_reserve(&request->command, SHORT_COPY);
	request_launch(request);
	return true;
}
