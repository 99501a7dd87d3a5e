/* Carries timed migrations on, and rolls them back when their target looks bad. */
#pragma once

#include "backends/backends.h"
#include "controller/change/queue.h"

struct migration_timer *migration_timer_new(struct queue *queue, const struct backends *backends,
					    const char *state_dir);
void migration_timer_free(struct migration_timer *timer);
/* `intent` is the one in force. */
void migration_timer_tick(struct migration_timer *timer, const struct intent *intent);
