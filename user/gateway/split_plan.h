/* Sorts the keys of a split request into groups by slot, and the groups by node. */
#pragma once

#include "gateway/request.h"
#include "gateway/split_command.h"

/* What goes to a node as one command, or as one transaction. Groups are numbered from 1. */
struct split_group {
	uint32_t first, last, count; /* of its keys */
	uint32_t next;		     /* for its node */
	uint32_t commands;	     /* in a transaction */
	uint16_t slot;
	bool asking;  /* ASKING goes first */
	bool refused; /* in a transaction: the node turned a command away */
};

/* The state of a split request. */
struct split {
	struct buffer keys, groups, wire, values;
	uint32_t key_count;
	bool writes;
	bool whole_slots; /* a slot's keys stay in one group, even those that are `apart` */
};

enum { SPLIT_BUFFERS = 4 };

static inline struct split_key *split_keys(const struct split *split)
{
	return (struct split_key *)split->keys.block;
}

static inline struct split_group *split_groups(const struct split *split)
{
	return (struct split_group *)split->groups.block;
}

/* False if some key has to wait for the client's earlier commands. Otherwise they are counted. */
bool split_take_turn(struct client *client, const struct split *split);

/* Writes and sends a node's groups, from `first`. `at` is where to write, and the end is returned.
 */
typedef char *group_sender(struct redis_request *request, uint16_t node, uint32_t first, char *at);

/* Groups the keys that have no answer yet, and calls `send` for each node. The wire gets room for
 * the request's own size, `per_group` bytes for each group, and `extra`. */
void split_send(struct redis_request *request, struct split *split, size_t per_group, size_t extra,
		group_sender *send);
