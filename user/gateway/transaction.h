/* MULTI, EXEC and WATCH. A transaction over several slots is left to split_transaction.h.
 *
 * Commands queue in the gateway, and EXEC sends the whole transaction as one part, so it can share
 * an upstream. Only WATCH takes a private one. If that upstream is lost or the slot moves, EXEC
 * answers as though a watched key had changed. */
#pragma once

#include "gateway/catalog.h"

handler handle_multi, handle_exec, handle_discard, handle_watch, handle_unwatch;
/* For any other command after MULTI. */
handler transaction_queue;

bool transaction_is_open(const struct client *client);
/* In commands, and in bytes. */
uint32_t transaction_length(const struct client *client);
size_t transaction_size(const struct client *client);
/* A command was refused, so EXEC will be. */
void transaction_mark_invalid(struct client *client);
void transaction_break_watch(struct client *client);
/* Forgets the queue and the watched keys. */
void transaction_end(struct client *client);
