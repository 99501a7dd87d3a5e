/* What each command proposes. See struct change. */
#pragma once

#include "controller/change/queue.h"

typedef bool proposal(struct controller *controller, struct change *change, GError **error);

/* A whole config: from `apply`, from SIGHUP, and from the command line of `run`. */
proposal propose_apply, propose_reload, propose_start;
/* `backend ...`, and `out` and `in`. */
proposal propose_backend, propose_in_out;
/* Migrations and their end. */
proposal propose_migrate, propose_step, propose_rollback;

/* Makes that config the next one, unless a migration or open connections forbid it. */
bool propose_config(struct controller *controller, struct change *change, struct config *config,
		    GError **error);
/* Sets the migration's dial. At 1 the migration ends. */
void turn_dial(struct intent *intent, struct migration *migration, double fraction);
