/* The ports on which Prometheus is served. */
#pragma once

#include "base/metrics.h"
#include "config/config.h"

struct metrics_ports {
	struct event_base *base;
	struct forked_writer writer; /* of the page */
	struct {
		struct endpoint at;
		struct metrics_server *server;
	} open[2]; /* two while the address changes */
};

/* Listens at the config's address, if it is a new one, while the old one still answers. */
bool metrics_open(struct metrics_ports *ports, const struct config *config, GError **error);
/* Closes whichever the config in force does not name. With no config, both. */
void metrics_prune(struct metrics_ports *ports, const struct config *config);
