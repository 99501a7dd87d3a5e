/* The ring that a `ring` command is about, as the controller would build it. */
#pragma once

#include "config/members.h"

extern struct ring_options {
	char **require;
	gboolean slots;
} ring_options;

/* Rows for a GOptionEntry table. */
/* clang-format off */
#define REQUIRE_OPTION                                                                             \
	{ "require", 0, 0, G_OPTION_ARG_STRING_ARRAY, &ring_options.require,                       \
	  "Only the backends with these labels, as a service's `require`", "LABEL[,...]" }
#define SLOTS_OPTION                                                                               \
	{ "slots", 0, 0, G_OPTION_ARG_NONE, &ring_options.slots,                                   \
	  "The slot table (the default if the pool is steered only by slot or key)", nullptr }
/* clang-format on */

struct ring_source {
	struct config *config;
	const struct pool *pool;
	struct pool *resolved; /* the same, if it had DNS names */
	char **require;
	struct members *members;
	bool slots;
	struct ring *ring; /* these two are set by ring_source_place() */
	uint64_t *lengths;
};

bool ring_source_select(struct ring_source *source, const char *path, const char *pool,
			GError **error);
/* Selects the members and places them. */
bool ring_source_place(struct ring_source *source, const char *path, const char *pool,
		       GError **error);
void ring_source_clear(struct ring_source *source);
typedef struct ring_source RingSource;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RingSource, ring_source_clear)
