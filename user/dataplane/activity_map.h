/* The array of include/activity.h, which exists only while a rule remembers something. */
#pragma once

#include "activity.h"
#include "dataplane/maps.h"

/* Makes it, if a root that is not live yet needs it. With `all_active`, it starts as if every
 * flow and client had just sent a packet. */
bool activity_reserve(struct dataplane *dataplane, const struct root *root, bool all_active,
		      GError **error);
/* Frees it, if the live root does not. */
void activity_collect(struct dataplane *dataplane);
void activity_note(const struct dataplane *dataplane, uint32_t cell, uint32_t now);
/* Whether direct return has sent the backend a datagram within so many ticks. */
bool activity_backend_got_udp(const struct dataplane *dataplane, uint32_t backend, uint32_t ticks);
