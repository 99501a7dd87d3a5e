#include "lib/failure.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

bool set_failure(struct ringlb_error *error, int code, const char *format, ...)
{
	va_list arguments;

	errno = code;
	if (!error)
		return false;
	error->code = code;
	va_start(arguments, format);
	vsnprintf(error->message, sizeof(error->message), format, arguments);
	va_end(arguments);
	return false;
}
