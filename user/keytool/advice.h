/* What to change in a key design, in plain words. */
#pragma once

#include "keytool/tally.h"

struct advice {
	const char *topic; /* one word, for scripts */
	char *text;
};

/* `struct advice`s, the most pressing first; never none. */
GArray *advise(const struct tally *tally, const struct key_reader *reader);
