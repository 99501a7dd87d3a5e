/* Refuses a config whose ports or password files this host cannot give it. */
#pragma once

#include "compile/snapshot.h"
#include "net/network.h"

bool preflight(const struct network *network, const struct snapshot *live,
	       const struct config *config, GError **error);
