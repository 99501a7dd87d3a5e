/* Finds the maps of a ringlb that is forwarding. Each state folder is an instance of its own. */
#pragma once

#include "dataplane/maps.h"

/* An instance is known by the path of its state folder. */
uint64_t instance_of(const char *state_dir);
/* The instance of an attached balancer program, or 0. */
uint64_t instance_of_program(int program);

/* The instance's maps, if it has a program on one of this namespace's interfaces or, with
 * `anywhere`, at all. Sets *found to nullptr if it has none. The last release's maps are converted.
 */
bool dataplane_find(uint64_t instance, bool anywhere, struct dataplane **found, GError **error);
/* For commands that only look: an error unless the instance is forwarding. */
struct dataplane *dataplane_open(const char *state_dir, GError **error);
