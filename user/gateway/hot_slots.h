/* How many keys each slot has been asked for lately, over all threads. */
#pragma once

#include "gateway/catalog.h"
#include "gateway/worker.h"

enum { HOT_WINDOW_SECONDS = 30 };

/* Call it once a window. Counts then cover the last one or two. */
void hot_slots_turn_window(struct shared_state *shared);
/* A count for each slot, to be freed with g_free(). */
uint64_t *hot_slots_recent(struct shared_state *shared);

/* RINGLB HOT, for `ringlb redis hot`. Its reply is a map of "read-from", of "owners" (the first
 * slot, last slot and node of each range) and of "keys" (each slot in use, and its count). */
handler handle_hot;
