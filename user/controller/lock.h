/* Keeps an instance to one controller. A lock on the state folder goes with the folder if that is
 * deleted, while the maps stay, so the controller also holds a name in its network namespace. */
#pragma once

#include "base/error.h"

struct instance_lock {
	int folder, name; /* descriptors, or -1 */
};

bool instance_lock_take(struct instance_lock *lock, const char *state_dir, GError **error);
/* Makes the folder again, if need be, and locks that one. */
bool instance_lock_renew(struct instance_lock *lock, const char *state_dir, GError **error);
void instance_lock_release(struct instance_lock *lock);
