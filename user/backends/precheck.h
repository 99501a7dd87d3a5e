/* A change may reach backends that are up in a new way: by another `forward`, or at another VIP or
 * port. One that is not ready for that would lose the traffic that it has, so each is probed along
 * the new way before the change is made. */
#pragma once

#include "backends/backends.h"

/* Of the backends that the staged snapshot reaches in a new way. That must outlast it. */
struct precheck *precheck_start(const struct backends *backends);

/* These take nullptr. */
bool precheck_is_over(const struct precheck *precheck);
bool precheck_passed(const struct precheck *precheck, GError **error);
void precheck_free(struct precheck *precheck);
