/* Functions that can fail take a GError and return false or nullptr. A message names the thing, the
 * bad value and the fix. */
#pragma once

#include <glib.h>

#include "base/each.h"

/* Sets *error and returns false. The format takes %m, and errno becomes the error's code. */
bool fail(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Codes of errors that callers tell apart. No errno is negative. */
enum failure {
	FAILURE_NO_CONTROLLER = -1,
	FAILURE_TIMEOUT = -2,
	FAILURE_REFUSED = -3,	  /* by the controller, which has changed nothing */
	FAILURE_NEEDS_FORCE = -4, /* the same, and --force would override that */
	FAILURE_ROLLED_BACK = -5,
};
#define fail_as(error, failure, ...) (fail(error, __VA_ARGS__), set_error_as(error, failure))
bool set_error_as(GError **error, enum failure failure);

/* Like fail(), in a function that returns a pointer. */
#define fail_null(...) (fail(__VA_ARGS__), nullptr)
/* Puts a formatted text before the message of the error that is set, and returns false. */
#define fail_within(error, ...) (g_prefix_error(error, __VA_ARGS__), false)

/* In a function that ends with `format, ...`: the text that they make, for the caller to free. */
#define FORMATTED(format)                                                                          \
	({                                                                                         \
		va_list arguments_;                                                                \
		va_start(arguments_, format);                                                      \
		char *text_ = g_strdup_vprintf(format, arguments_);                                \
		va_end(arguments_);                                                                \
		text_;                                                                             \
	})

/* Closes a descriptor, unless it is negative, at the end of its scope. errno is kept. */
#define auto_close __attribute__((cleanup(close_descriptor)))
void close_descriptor(const int *descriptor);

/* A struct on the heap, with these initializers. Free it with g_free(). */
#define NEW(type, ...) ((type *)g_memdup2(&(type){ __VA_ARGS__ }, sizeof(type)))
/* For memory that grows with the input: zeroed, or nullptr and an error. Free it with g_free(). */
void *allocate(size_t count, size_t size, GError **error);
