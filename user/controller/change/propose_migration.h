/* Proposals that set a migration's percentage, or go back. */
#pragma once

#include "controller/change/proposal.h"

proposer propose_migrate, propose_step, propose_rollback;
