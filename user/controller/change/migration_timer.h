/* Carries timed migrations on, and rolls them back when their target looks bad. */
#pragma once

#include "controller/controller.h"

struct migration_timer *migration_timer_new(struct controller *controller);
void migration_timer_free(struct migration_timer *migration_timer);
void migration_timer_tick(struct migration_timer *migration_timer);
