/* Every command has entries in one list of keys. One that splits has an entry for each of its keys,
 * whose `command` is its number from 1. Any other has a single entry, with a `command` of 0, that
 * stands for the whole command and holds the whole reply. */
#include "gateway/split_transaction.h"

#include "gateway/exec.h"
#include "gateway/fence.h"
#include "gateway/order.h"
#include "gateway/script.h"
#include "gateway/split_plan.h"

struct split_execution {
	struct buffer commands; /* of struct split_command */
	struct split split;
	size_t overhead;
	uint32_t flags;
	uint32_t may_have_run; /* groups that were sent, less those that a node refused */
};

static struct split_key *add_keys(struct queued_keys *queued, uint32_t count)
{
	if (!queued->keys.block)
		buffer_extend(&queued->keys, sizeof(struct split_key));
	return buffer_extend(&queued->keys, count * sizeof(struct split_key));
}

void queued_keys_add(struct queued_keys *queued, const struct command_spec *spec,
		     const struct redis_call *call, uint32_t offset, uint16_t slot)
{
	struct split_command command;

	if (!(spec->flags & COMMAND_SPLITS) || !keys_are_scattered(spec, call) ||
	    !split_command_read(&command, spec, call, offset)) {
		*add_keys(queued, 1) = (struct split_key){ offset, call->frame.size, .slot = slot,
							   .asked = NO_NODE };
		return;
	}

	struct split_key *keys = add_keys(queued, command.key_count);

	buffer_append(&queued->commands, &command, sizeof(command));
	split_command_list_keys(&command, call, offset, keys);
	for (uint32_t i = 0; i < command.key_count; i++)
		keys[i].command = buffer_size(&queued->commands) / sizeof(command);
	queued->overhead += command.key_count * split_command_overhead(&command) +
			    split_command_repeats(&command, call->frame.size);
}

void queued_keys_clear(struct queued_keys *queued)
{
	buffer_clear(&queued->keys);
	buffer_clear(&queued->commands);
}

static struct split_command *command_of(const struct split_execution *execution,
					const struct split_key *key)
{
	return (struct split_command *)execution->commands.block + key->command - 1;
}

/* Takes the keys of one command off the front of a group's list. */
static struct key_run next_run(struct split_key *keys, uint32_t *list)
{
	const struct split_key *first = &keys[*list];
	struct key_run run = { keys, *list, 1 };

	for (*list = first->next;
	     *list && first->command && keys[*list].command == first->command && !first->apart;
	     *list = keys[*list].next)
		run.count++;
	return run;
}

static uint32_t replies_to(const struct split_group *group)
{
	return group->asking + group->commands + 2;
}

static char *write_group(struct redis_request *request, struct split_group *group, char *at)
{
	const struct split_execution *execution = request->state;
	struct split_key *keys = split_keys(&execution->split);
	const char *wire = buffer_data(&request->command);

	if (group->asking)
		at = stpcpy(at, ASKING);
	at = mempcpy(at, MULTI, strlen(MULTI));
	for (uint32_t list = group->first; list; group->commands++) {
		const struct split_key *key = &keys[list];
		struct key_run run = next_run(keys, &list);

		at = key->command ? split_command_write(command_of(execution, key), wire, run, at)
				  : short_copy(at, wire + key->offset, key->size);
	}
	return mempcpy(at, EXEC, strlen(EXEC));
}

/* A fence marks the end of a part, so with scripts each slot's transaction is a part of its own. */
static char *send_groups(struct redis_request *request, uint16_t node, uint32_t first, char *at)
{
	struct split_execution *execution = request->state;
	struct split_group *groups = split_groups(&execution->split);
	struct upstream *upstream = request_upstream(request, node);
	bool fenced = execution->flags & COMMAND_FENCED;
	const char *start = at;
	uint32_t replies = 0;

	upstream->tainted |= !!(execution->flags & COMMAND_STATEFUL);
	for (uint32_t g = first; g; g = groups[g].next) {
		at = write_group(request, &groups[g], at);
		replies += replies_to(&groups[g]);
		execution->may_have_run++;
		order_note_multi_key(request->client, groups[g].slot, true);
		request_prefer_queue_slot(request, groups[g].slot);
		if (groups[g].next && !fenced)
			continue;

		struct text wire = { start, at - start };

		if (fenced)
			script_preload(upstream, wire);

		struct part *part = request_send(request, upstream, wire, replies);

		part->cursor = first;
		part->until_exec = replies_to(&groups[first]);
		if (fenced)
			fence_add(upstream);
		start = at;
		replies = 0;
		first = groups[g].next;
	}
	return at;
}

static void execution_send(struct redis_request *request)
{
	struct split_execution *execution = request->state;

	split_send(request, &execution->split, strlen(ASKING MULTI EXEC), execution->overhead,
		   send_groups);
}

/* A command that is turned away as it queues aborts its slot's transaction, so all of that can be
 * sent again. EXEC's own error says the same, unless it is fence.c's for unreadable replies. */
static void take_error(struct redis_request *request, const struct part *part,
		       struct split_group *group, struct text error)
{
	struct split_execution *execution = request->state;
	struct split_key *keys = split_keys(&execution->split);

	group->refused = true;
	if (part->until_exec == group->commands + 1) {
		exec_fail_for_multi(request, part);
		return;
	}

	struct redirect redirect = request_redirect(request, part, group->slot, error);

	execution->may_have_run -= part->until_exec || !text_starts(error, "-ERR ");
	keys[group->first].asked = redirect.asked;
	if (redirect.kind == REDIRECT_NONE)
		request_fail(request, error);
}

static bool take_reply(struct split_execution *execution, struct key_run run, struct text reply)
{
	struct split_key *key = &run.keys[run.first];
	struct buffer *values = &execution->split.values;
	size_t offset = buffer_size(values);

	if (key->command && !is_error(reply))
		return split_command_take(command_of(execution, key), run, reply, values);
	buffer_append(values, reply.data, reply.size);
	if (key->command) {
		command_of(execution, key)->error_offset = offset;
		command_of(execution, key)->error_size = reply.size;
	} else {
		key->value_offset = offset;
		key->value_size = reply.size;
	}
	return reply.size <= UINT32_MAX;
}

static bool take_replies(struct split_execution *execution, const struct split_group *group,
			 struct text replies)
{
	struct split_key *keys = split_keys(&execution->split);
	struct token header = token_next(&replies);

	if (header.type != '*' || header.number != group->commands)
		return false;
	for (uint32_t i = group->first; i; i = keys[i].next)
		keys[i].answered = true;
	for (uint32_t list = group->first; list;) {
		struct reply_scan scan = { .offset = replies.size };
		struct key_run run = next_run(keys, &list);

		/* The last reply is all that is left. */
		if (list) {
			scan.offset = 0;
			reply_scan(&scan, replies.data, replies.size);
		}
		if (!take_reply(execution, run, (struct text){ replies.data, scan.offset }))
			return false;
		replies = (struct text){ replies.data + scan.offset, replies.size - scan.offset };
	}
	return true;
}

static void execution_reply(struct redis_request *request, struct part *part,
			    struct io_frame *frame)
{
	struct split_execution *execution = request->state;
	struct split_group *group = &split_groups(&execution->split)[part->cursor];
	bool to_asking = --part->until_exec == group->commands + 2;

	if (!group->refused && !to_asking && is_error(frame_text(frame)))
		take_error(request, part, group, frame_text(frame));
	if (part->until_exec)
		return;
	if (!group->refused && !take_replies(execution, group, frame_text(frame)))
		request_fail(request, LITERAL(MISFIT));
	part->cursor = group->next;
	if (part->replies)
		part->until_exec = replies_to(&split_groups(&execution->split)[group->next]);
}

/* EXECABORT promises that nothing ran. */
static void explain_failure(struct redis_request *request, uint32_t may_have_run)
{
	g_auto(Buffer) error = { 0 };

	buffer_move(&error, &request->reply);

	struct text cause = buffer_text(&error);

	if (!may_have_run) {
		exec_put_abort(&request->reply, cause);
		return;
	}
	cause = token_next(&cause).text;
	put_error(&request->reply,
		  "ERR the transaction was split, and may have run in some of its slots: %.*s",
		  (int)MIN(cause.size, 512), cause.data);
}

static void put_replies(struct redis_request *request, struct split_execution *execution)
{
	const struct split_key *keys = split_keys(&execution->split);
	struct buffer *values = &execution->split.values, *out = &request->reply;
	uint32_t commands = 0;

	for (uint32_t i = 1; i <= execution->split.key_count; i++)
		commands += !keys[i].command;
	commands += buffer_size(&execution->commands) / sizeof(struct split_command);
	buffer_reserve(out, MAX_HEADER + buffer_size(values));
	put_header(out, '*', commands);
	for (const struct split_key *key = keys + 1; commands--;) {
		if (key->command) {
			const struct split_command *command = command_of(execution, key);

			split_command_merge(command, key, values, request->login->resp3, out);
			key += command->key_count;
		} else {
			buffer_append(out, values->block + key->value_offset, key->value_size);
			key++;
		}
	}
	buffer_clear(values);
}

static void execution_finish(struct redis_request *request)
{
	struct split_execution *execution = request->state;

	if (request->failed)
		explain_failure(request, execution->may_have_run);
	else
		put_replies(request, execution);
	if (execution->flags & COMMAND_SENDS_SCRIPT)
		script_remember(request);
}

/* A command without keys joins the slot of the key before it, so that a PUBLISH is still atomic
 * with the write that it announces. The first commands join the first key. */
static void place_keyless(const struct split *split)
{
	struct split_key *keys = split_keys(split);
	uint32_t first = 1;

	while (keys[first].slot == NO_SLOT)
		first++;
	for (uint32_t i = 1; i <= split->key_count; i++)
		if (keys[i].slot == NO_SLOT)
			keys[i].slot = keys[i < first ? first : i - 1].slot;
}

bool split_transaction_run(struct client *client, struct buffer *wire, struct queued_keys *queued,
			   uint32_t flags)
{
	static const struct request_kind kind = { execution_send, execution_reply, execution_finish,
						  RETRY_UNSENT, .buffers = 1 + SPLIT_BUFFERS };
	struct split split = {
		.keys = queued->keys,
		.key_count = buffer_size(&queued->keys) / sizeof(struct split_key) - 1,
		.writes = true,
		.whole_slots = true,
	};

	place_keyless(&split);
	if (!split_take_turn(client, &split))
		return false;

	struct redis_request *request = request_new(client, &kind, sizeof(struct split_execution));

	*(struct split_execution *)request->state =
		(struct split_execution){ queued->commands, split, queued->overhead, flags };
	*queued = (struct queued_keys){ 0 };
	request->alone = buffer_size(wire) > LARGEST_SHARED_REQUEST;
	buffer_move(&request->command, wire);
	buffer_reserve(&request->command, SHORT_COPY);
	count(&client->worker->stats.split_transactions, 1);
	request_launch(request);
	return true;
}
