/* A backend's side of direct return: it holds VIPs silently, and unwraps tunnels to them. */
#pragma once

#include <jansson.h>

#include "config/config.h"

struct receive_request {
	const char *interface;
	GArray *vips;	 /* struct address */
	GArray *sources; /* struct prefix; with none, nothing is unwrapped */
	uint16_t gue_port;
	enum xdp_choice xdp;
};

/* Replaces whatever was asked for that interface before, with no gap. A failure leaves that in
 * force. */
bool receive_apply(const char *state_dir, const struct receive_request *request, GError **error);

/* Reverts what was done for the interface, or with nullptr for all of them. If `vips` lists any, it
 * must list all that are in force, so that a caller who means to drop one cannot drop them all. */
bool receive_undo(const char *state_dir, const char *interface, const GArray *vips, GError **error);

/* An array with an object for the interface, or with nullptr for each one that is set up. It
 * tells what is in force now, and under `problems` what was asked for and is not. */
json_t *receive_status(const char *state_dir, const char *interface, GError **error);

/* Sets up again each interface that has problems. */
bool receive_repair(const char *state_dir, GError **error);
