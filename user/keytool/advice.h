/* What to change in a key design, in plain words. */
#pragma once

#include "keytool/tally.h"

/* A node is hot if its load is above this multiple of an equal share. */
#define HOT_LOAD 1.2
#define SPREAD_READS                                                                               \
	"If most of that is reads, which may be a moment out of date, "                            \
	"`ringlb gateway --read-from any` shares them with the node's replicas."

struct advice {
	const char *topic; /* one word, for scripts */
	char *text;
};

/* `struct advice`s, the most pressing first; never none. */
GArray *advise(const struct tally *tally, const struct key_reader *reader);
