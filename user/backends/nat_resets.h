/* Resets both ends of a NAT connection, though neither is sending. */
#pragma once

#include "backends/backends.h"
#include "table.h"

/* The entry is a copy of one that has ended, or is marked_as_reset(). For the latter, only the
 * sides that are unconfirmed get anything. */
void nat_send_resets(struct backends *backends, const struct entry *entry);
