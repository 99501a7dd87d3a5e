/* Chooses how a command is handled: by name for the few that need it, and else by its traits. */
#pragma once

#include "gateway/catalog.h"

classifier rules_apply;
