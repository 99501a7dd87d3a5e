/* Refuses a config whose ports or password files this host cannot give it. */
#pragma once

#include "compile/snapshot.h"
#include "net/network.h"
#include "net/ports.h"

/* Sets *ports to the host's, if the config made it read them. */
bool preflight(const struct network *network, const struct snapshot *live,
	       const struct config *config, struct host_ports **ports, GError **error);
