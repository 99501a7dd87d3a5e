#pragma once

#include <string.h>
#include <sys/utsname.h>

/* For behaviour that cannot be probed. `version` is like "6.3". */
static inline bool kernel_is_at_least(const char *version)
{
	struct utsname system;

	return !uname(&system) && strverscmp(system.release, version) >= 0;
}
