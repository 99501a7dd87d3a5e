/* Turns the lines of a key file, or of `redis-cli MONITOR`, into batches of keys. It does no I/O.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "keytool/commands.h"

struct batch {
	const struct word *keys; /* valid until the next line */
	uint32_t count;
	bool splits; /* the gateway may split it; otherwise its keys must share a slot */
};

struct key_reader {
	GArray *words;
	GHashTable *transactions;   /* by client, the slot of each open MULTI */
	bool monitor;		    /* a line of MONITOR's has been seen */
	uint64_t skipped;	    /* lines among MONITOR's that are cut short or not its own */
	uint64_t lists;		    /* lines whose first key holds a comma or semicolon */
	uint64_t torn_transactions; /* whose commands fall in different slots */
};

struct key_reader *key_reader_new(void);
void key_reader_free(struct key_reader *reader);
typedef struct key_reader KeyReader;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KeyReader, key_reader_free)

/* Overwrites the text. A line with no keys gives an empty batch. */
bool key_reader_line(struct key_reader *reader, char *text, size_t length, struct batch *batch,
		     GError **error);
