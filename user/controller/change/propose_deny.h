#pragma once

#include "controller/change/proposal.h"

proposer propose_deny;
