/* Loops that declare their own variable. `break` and `continue` work as in any loop, and the
 * arguments are evaluated on each round. */
#pragma once

#include <glib.h>

/* The inner loop runs once, to declare the variable. A `break` leaves `more` false. */
#define EACH_INDEX(type, name, count, value)                                                       \
	for (size_t name##_index = 0, name##_more = 1; name##_more && name##_index < (count);      \
	     name##_index++)                                                                       \
		for (type *name = (name##_more = 0, value); !name##_more; name##_more = 1)

/* A pointer to each item of a C array, or of a GArray. */
#define EACH_OF(name, items, count)                                                                \
	EACH_INDEX(typeof(*(items)), name, count, &(items)[name##_index])
#define EACH_ELEMENT(type, name, array) EACH_OF(name, (type *)(void *)(array)->data, (array)->len)

/* Each pointer of a GPtrArray. */
#define EACH_POINTER(type, name, array)                                                            \
	EACH_INDEX(type, name, (array)->len, (array)->pdata[name##_index])
