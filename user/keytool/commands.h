/* Where Redis's own commands keep their keys, for reading a capture with no server to ask. */
#pragma once

#include <glib.h>

/* Bytes that the word does not own. */
struct word {
	const char *text;
	size_t length;
};

/* Whatever its case. */
bool word_is(struct word word, const char *text);

/* Replaces a command and its arguments with its keys. An unknown command is taken to have one key,
 * its first argument. Returns whether the gateway may split the command between slots. */
bool keep_keys(GArray *words);
