/* One command whose keys may be shared out among slots: how to cut it into smaller commands, and
 * how to make one reply of theirs. It does no I/O. */
#pragma once

#include "gateway/msetex.h"

/* Keys are numbered from 1, so that 0 ends a list. */
struct split_key {
	uint32_t offset, size; /* of its arguments in the request, as they are on the wire */
	uint32_t next;	       /* in its group */
	uint16_t slot, asked;
	uint32_t command : 30; /* in a transaction: see split_transaction.c */
	uint32_t apart : 1;    /* it goes in a command of its own */
	uint32_t answered : 1;
	uint32_t value_size;
	size_t value_offset; /* among the request's values */
};

struct split_command {
	uint32_t key_count;
	uint32_t first_argument, stride;
	/* Places in the request. Each smaller command repeats the name and the options. */
	uint32_t name_offset, name_size, options_offset, options_size, option_count;
	const char *stand_in; /* or nullptr: the name to send in place of its own, on the wire */
	bool counted;	      /* the number of keys goes before them */
	bool unrouted;	      /* see msetex.h */
	enum merge merge;
	uint64_t sum, limit;
	size_t error_offset, error_size; /* in a transaction, the first error among the replies */
};

/* Most pieces are shorter than this, and a copy of a fixed size takes no call and no branch. Every
 * buffer that such a copy touches has this much room past its end. */
enum { SHORT_COPY = 64 };

static inline char *short_copy(char *to, const char *from, size_t size)
{
	if (size <= SHORT_COPY)
		memcpy(to, from, SHORT_COPY);
	else
		memcpy(to, from, size);
	return to + size;
}

/* For a spec with COMMAND_SPLITS, whose call will lie `offset` bytes into the request. False if it
 * must go whole to one node: it has a condition, or is malformed. */
bool split_command_read(struct split_command *command, const struct command_spec *spec,
			const struct redis_call *call, uint32_t offset);
/* Fills in `key_count` keys. */
void split_command_list_keys(const struct split_command *command, const struct redis_call *call,
			     uint32_t offset, struct split_key *keys);

/* Each smaller command returns a set, and these are combined. */
static inline bool split_command_merges_sets(const struct split_command *command)
{
	return command->merge >= MERGE_UNION;
}

/* The most bytes that a smaller command has besides its keys. */
static inline size_t split_command_overhead(const struct split_command *command)
{
	return 3 * MAX_HEADER + command->name_size + command->options_size +
	       (command->unrouted ? 2 * MAX_HEADER + strlen(MSETEX_SCRIPT) : 0);
}

/* And the most that all of them add by repeating keys, given the size of the whole. */
static inline size_t split_command_repeats(const struct split_command *command, size_t size)
{
	return command->unrouted ? size : 0;
}

/* Some keys of one command, linked by `next`, which go to a node together. */
struct key_run {
	struct split_key *keys; /* all of the request's */
	uint32_t first, count;
};

/* Each returns the end of what it wrote. The first is a part of the second. */
char *split_command_write_script(const struct split_command *command, const char *request,
				 struct key_run run, char *at);

static inline char *split_command_write(const struct split_command *command, const char *request,
					struct key_run run, char *at)
{
	if (command->unrouted && run.count <= MAX_SCRIPTED_KEYS) {
		at = split_command_write_script(command, request, run, at);
	} else {
		at = write_header(at, '*',
				  1 + command->counted + run.count * command->stride +
					  command->option_count);
		at = command->stand_in
			     ? stpcpy(at, command->stand_in)
			     : short_copy(at, request + command->name_offset, command->name_size);
	}
	if (command->counted)
		at = write_bulk_number(at, run.count);
	for (uint32_t i = run.first; run.count--; i = run.keys[i].next)
		at = short_copy(at, request + run.keys[i].offset, run.keys[i].size);
	if (command->option_count)
		at = short_copy(at, request + command->options_offset, command->options_size);
	return at;
}

/* Takes the reply to one smaller command, unless that is an error. False if it does not fit. */
bool split_command_take(struct split_command *command, struct key_run run, struct text reply,
			struct buffer *values);
/* Writes the one reply. `keys` are the command's own. */
void split_command_merge(const struct split_command *command, const struct split_key *keys,
			 struct buffer *values, bool resp3, struct buffer *out);

#define MISFIT "-ERR a node's reply does not fit the command\r\n"
