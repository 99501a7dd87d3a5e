/* Proposals of the one-line commands. */
#pragma once

#include "controller/change/proposal.h"

/* `backend add`, `remove` and `weight`; `backend drain` and `enable`; `in` and `out`. */
proposer propose_edit, propose_drain, propose_in_out;
