/* Lua scripts and functions.
 *
 * They go in lanes of their own, so that while one runs long, the node can answer other commands
 * with BUSY and take a SCRIPT KILL. Their replies are fenced. The gateway remembers each script and
 * loads it into a node before the first EVALSHA on an upstream, so that the cluster seems to have
 * one script cache. */
#pragma once

#include "gateway/catalog.h"
#include "gateway/request.h"

/* For EVAL, EVALSHA, FCALL and their read-only forms. */
handler handle_script;
handler handle_script_load, handle_script_exists, handle_script_flush;

/* The rest is for transactions too. */

/* `flags` are those of the specs to be sent. False if they have to wait. */
bool script_take_lane(struct client *client, uint16_t slot, uint32_t flags);
/* Sends the node the scripts that these commands name, unless it has them. */
void script_preload(struct upstream *upstream, struct text wire);
/* Like request_send_on(), for a request whose commands include scripts. */
void script_send_on(struct redis_request *request, struct upstream *upstream);
/* Keeps the scripts among the request's commands, if its last reply shows that a node took them. */
void script_remember(const struct redis_request *request);
