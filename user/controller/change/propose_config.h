/* Proposals of a whole config. */
#pragma once

#include "controller/change/proposal.h"

/* From `apply`, from SIGHUP, and from the command line of `run`. */
proposer propose_apply, propose_reload, propose_start;

/* The same config, with the newest DNS answers. */
proposer propose_answers;

/* Makes that config the next one, unless a migration or open connections forbid it. */
bool propose_config(struct proposal *proposal, struct config *config, GError **error);
