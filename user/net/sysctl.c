#include "net/sysctl.h"

#include <fcntl.h>
#include <unistd.h>

/* The kernel gives a value only to the first read. The longest is a list of reserved ports. */
enum { LONGEST_VALUE = 256 * 1024 };

static int open_setting(const char *name, int flags)
{
	g_autofree char *path = g_build_filename("/proc/sys", name, nullptr);

	return open(path, flags | O_CLOEXEC);
}

char *sysctl_read(const char *name, GError **error)
{
	g_autofree char *value = g_malloc(LONGEST_VALUE);
	auto_close int file = open_setting(name, O_RDONLY);
	ssize_t size = file < 0 ? -1 : read(file, value, LONGEST_VALUE);

	if (size < 0)
		return fail_null(error, "cannot read /proc/sys/%s: %m", name);
	return g_strchomp(g_strndup(value, size));
}

bool sysctl_write(const char *name, const char *value, GError **error)
{
	auto_close int file = open_setting(name, O_WRONLY);

	return (file >= 0 && write(file, value, strlen(value)) >= 0) ||
	       fail(error,
		    "cannot set /proc/sys/%s to %s: %m; run as root, with /proc/sys writable", name,
		    value);
}
