/* Decides which packets XDP sends itself and which it leaves to the tc program, keeps that program
 * attached where it is needed, and has failures to send counted. */
#pragma once

#include <jansson.h>

#include "dataplane/interfaces.h"

struct exits *exits_new(const struct interfaces *interfaces);
/* The programs stay attached. */
void exits_free(struct exits *exits);

/* Sets the flags of a root whose interfaces and backends are written, and attaches what it needs.
 */
bool exits_prepare(struct exits *exits, const struct config *config, struct root *root,
		   GError **error);
/* To be called every second. Returns whether the live root needs to be written again. */
bool exits_watch(struct exits *exits);
/* Whether an interface has lost the tc program, which writing the root puts back. */
bool exits_find_lost(const struct exits *exits);

/* Whether native XDP on the attached interfaces can hand frames to the device. For a veth, that
 * also holds for the frames that its own program sends back. */
bool device_takes_frames(const struct interfaces *interfaces, const struct link *device);

/* The names of the devices that the interface's packets reach only through tc. */
json_t *exits_by_tc(const struct root *root, uint32_t slot);
