/* A transaction over several slots, under --split-transactions: one MULTI and EXEC for each slot,
 * one write for each node, and the replies put back in the order of the commands. */
#pragma once

#include "gateway/catalog.h"

/* Where the queued commands' keys are. It starts as zero. */
struct queued_keys {
	struct buffer keys, commands;
	size_t overhead; /* the most that cutting the commands up can add to their size */
};

/* Notes a command that will lie `offset` bytes into the transaction. One that does not split goes
 * whole to `slot`. */
void queued_keys_add(struct queued_keys *queued, const struct command_spec *spec,
		     const struct redis_call *call, uint32_t offset, uint16_t slot);
void queued_keys_clear(struct queued_keys *queued);

/* Runs the commands, and takes what `wire` and `queued` hold. `flags` are those of all their specs.
 * False if it has to wait, in which case it has done nothing. */
bool split_transaction_run(struct client *client, struct buffer *wire, struct queued_keys *queued,
			   uint32_t flags);
