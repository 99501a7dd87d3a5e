#include "gateway/split_command.h"

#include "gateway/routes.h"
#include "gateway/set_merge.h"
#include "redis/key.h"

enum { LONGEST_NUMBER = 20 };

static uint32_t end_of(const struct redis_call *call, uint32_t argument)
{
	return call->arguments[argument].offset + call->arguments[argument].size + 2;
}

/* As strictly as Redis does, which takes no zero in front. */
static bool read_number(struct text text, uint64_t *number)
{
	return text_to_number(text, number) && *number <= INT64_MAX &&
	       (text.size == 1 || *text.data != '0');
}

/* Only an expiry means the same to each part as to the whole. NX and XX judge all keys at once. */
static bool read_expiry(struct split_command *command, const struct redis_call *call, uint32_t at,
			uint32_t offset)
{
	struct text word = call_argument(call, at);

	command->option_count = call->count - at;
	command->options_offset = offset + end_of(call, at - 1);
	command->options_size = call->frame.size - end_of(call, at - 1);
	if (command->option_count == 1)
		return text_is(word, "keepttl");
	return command->option_count == 2 && call_argument(call, at + 1).size <= LONGEST_NUMBER &&
	       (text_is(word, "ex") || text_is(word, "px") || text_is(word, "exat") ||
		text_is(word, "pxat"));
}

static bool read_limit(struct split_command *command, const struct redis_call *call, uint32_t at)
{
	return call->count - at == 2 && text_is(call_argument(call, at), "limit") &&
	       read_number(call_argument(call, at + 1), &command->limit);
}

static bool read_counted(struct split_command *command, const struct command_spec *spec,
			 const struct redis_call *call, uint32_t offset)
{
	uint64_t keys;

	if (!read_number(call_argument(call, 1), &keys) || !keys ||
	    keys > (call->count - 2) / command->stride)
		return false;
	command->key_count = keys;
	command->first_argument = 2;
	command->counted = true;

	uint32_t options = 2 + keys * command->stride;

	if (command->merge != MERGE_INTERSECTION_SIZE)
		return options == call->count || read_expiry(command, call, options, offset);
	/* The size of an intersection takes the members of each slot's. */
	command->counted = *spec->name == 'z';
	command->stand_in = command->counted ? "$6\r\nZINTER\r\n" : "$6\r\nSINTER\r\n";
	return options == call->count || read_limit(command, call, options);
}

bool split_command_read(struct split_command *command, const struct command_spec *spec,
			const struct redis_call *call, uint32_t offset)
{
	uint32_t stride = spec->keys.step;
	uint32_t name =
		(const char *)memchr(call->frame.data, '$', call->frame.size) - call->frame.data;

	*command = (struct split_command){ .key_count = (call->count - 1) / stride,
					   .first_argument = 1,
					   .stride = stride,
					   .name_offset = offset + name,
					   .name_size = end_of(call, 0) - name,
					   .unrouted = spec->flags & COMMAND_UNROUTED,
					   .merge = spec->merge };
	return spec->keys.counted ? read_counted(command, spec, call, offset)
				  : (call->count - 1) % stride == 0;
}

void split_command_list_keys(const struct split_command *command, const struct redis_call *call,
			     uint32_t offset, struct split_key *keys)
{
	uint32_t stride = command->stride, argument = command->first_argument;

	for (uint32_t i = 0; i < command->key_count; i++, argument += stride) {
		struct text name = call_argument(call, argument);
		uint32_t start = end_of(call, argument - 1);

		keys[i] = (struct split_key){ offset + start,
					      end_of(call, argument + stride - 1) - start,
					      .slot = key_slot(name.data, name.size),
					      .asked = NO_NODE };
	}
	/* SDIFF of one key gives its members, which are then taken from the first slot's. */
	for (uint32_t i = 1; command->merge == MERGE_DIFFERENCE && i < command->key_count; i++)
		keys[i].apart = keys[i].slot != keys[0].slot;
}

char *split_command_write_script(const struct split_command *command, const char *request,
				 struct key_run run, char *at)
{
	at = write_header(at, '*', 4 + 3 * run.count + command->option_count);
	at = write_bulk_number(stpcpy(at, MSETEX_SCRIPT), run.count);
	for (uint32_t i = run.first; run.count--; i = run.keys[i].next) {
		struct text pair = { request + run.keys[i].offset, run.keys[i].size };

		at = short_copy(at, pair.data, value_size(pair));
	}
	return at;
}

static void keep_value(struct split_key *key, struct text value, struct buffer *values)
{
	key->value_offset = buffer_size(values);
	key->value_size = value.size;
	buffer_append(values, value.data, value.size);
}

static bool take_values(struct key_run run, struct text reply, struct buffer *values)
{
	/* Most runs have one key, whose value is the rest of the reply. */
	if (run.count == 1 && reply.size > 4 && !memcmp(reply.data, "*1\r\n", 4)) {
		keep_value(&run.keys[run.first], (struct text){ reply.data + 4, reply.size - 4 },
			   values);
		return true;
	}

	struct token header = token_next(&reply);
	size_t offset = buffer_size(values);

	if (header.type != '*' || header.number != run.count)
		return false;
	buffer_append(values, reply.data, reply.size);
	for (uint32_t i = run.first; run.count--; i = run.keys[i].next) {
		struct split_key *key = &run.keys[i];

		key->value_offset = offset;
		key->value_size = value_size(reply);
		reply = (struct text){ reply.data + key->value_size, reply.size - key->value_size };
		offset += key->value_size;
	}
	return true;
}

bool split_command_take(struct split_command *command, struct key_run run, struct text reply,
			struct buffer *values)
{
	if (command->merge == MERGE_LIST)
		return take_values(run, reply, values);
	if (command->merge == MERGE_SUM)
		command->sum += token_next(&reply).number;
	if (!split_command_merges_sets(command))
		return true;
	/* The first key of a run holds its set, and the others nothing. */
	keep_value(&run.keys[run.first], reply, values);
	return (*reply.data == '*' || *reply.data == '~') && reply.size <= UINT32_MAX;
}

static void put_values(uint32_t count, const struct split_key *keys, struct buffer *values,
		       struct buffer *out)
{
	size_t size = MAX_HEADER + SHORT_COPY;

	for (uint32_t i = 0; i < count; i++)
		size += keys[i].value_size;
	buffer_reserve(values, SHORT_COPY);

	char *at = write_header(buffer_reserve(out, size), '*', count);

	for (uint32_t i = 0; i < count; i++)
		at = short_copy(at, values->block + keys[i].value_offset, keys[i].value_size);
	out->end = at - out->block;
}

static void put_set(const struct split_command *command, const struct split_key *keys,
		    const struct buffer *values, bool resp3, struct buffer *out)
{
	struct set_merge merge = { 0 };

	for (uint32_t i = 0; i < command->key_count; i++)
		if (keys[i].value_size)
			set_merge_add(&merge, (struct text){ values->block + keys[i].value_offset,
							     keys[i].value_size });

	uint64_t size = set_merge_keep(&merge, command->merge);

	if (command->merge == MERGE_INTERSECTION_SIZE) {
		put_header(out, ':', command->limit ? MIN(size, command->limit) : size);
	} else {
		put_header(out, resp3 ? '~' : '*', size);
		set_merge_put(&merge, out);
	}
	set_merge_clear(&merge);
}

void split_command_merge(const struct split_command *command, const struct split_key *keys,
			 struct buffer *values, bool resp3, struct buffer *out)
{
	if (command->error_size)
		buffer_append(out, values->block + command->error_offset, command->error_size);
	else if (command->merge == MERGE_LIST)
		put_values(command->key_count, keys, values, out);
	else if (command->merge == MERGE_SUM)
		put_header(out, ':', command->sum);
	else if (split_command_merges_sets(command))
		put_set(command, keys, values, resp3, out);
	else
		put_raw(out, command->counted ? ":1\r\n" : "+OK\r\n"); /* MSETEX or MSET */
}
