/* Reads back what an earlier controller published, as root_read() does for the kernel. */
#pragma once

#include "compile/snapshot.h"
#include "state/intent.h"

/* Adds to the snapshot each of the intent's files that is whole, with the health of its backends
 * and its keys' previous owners. Returns how many. */
uint32_t files_read(struct snapshot *snapshot, const struct intent *intent);
