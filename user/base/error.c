#include "base/error.h"

#include <errno.h>
#include <unistd.h>

bool fail(GError **error, const char *format, ...)
{
	int code = errno;
	if (!error)
		return false;
	g_autofree char *message = FORMATTED(format);

	g_set_error_literal(error, g_quark_from_static_string("ringlb"), code, message);
	return false;
}

bool set_error_as(GError **error, enum failure failure)
{
	if (error)
		(*error)->code = failure;
	return false;
}

void close_descriptor(const int *descriptor)
{
	int code = errno;

	if (*descriptor >= 0)
		close(*descriptor);
	errno = code;
}

void *allocate(size_t count, size_t size, GError **error)
{
	void *memory = g_try_malloc0_n(MAX(count, 1), size);

	if (!memory)
		fail(error, "out of memory: cannot allocate %zu items of %zu bytes", count, size);
	return memory;
}
