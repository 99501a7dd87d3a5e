/* What came of a change, or would. On the socket it is JSON, as docs/commands.md describes. */
#pragma once

#include <jansson.h>

#include "base/endpoint.h"

enum outcome_list {
	LIST_CHANGES,
	LIST_BREAKS, /* how it would break open connections */
	LIST_NOTES,
	LIST_WARNINGS,
	LIST_MIGRATING, /* names of pools */
	LIST_COUNT,
};

/* The share of a service's new flows that get another backend, and the least that had to. */
struct service_move {
	char *service, *pool;
	double moved, minimum;
};

struct outcome {
	char *summary; /* nullptr if nothing changes */
	GPtrArray *lists[LIST_COUNT];
	GArray *moves;	      /* struct service_move; nullptr if nothing was compiled */
	struct shown address; /* of the backend that was drained or enabled */
	uint64_t fingerprint; /* of the state in force afterwards */
};

void outcome_add(struct outcome *outcome, enum outcome_list list, const char *format, ...)
	G_GNUC_PRINTF(3, 4);
/* nullptr past the end of the list. */
const char *outcome_line(const struct outcome *outcome, enum outcome_list list, guint index);
void outcome_clear(struct outcome *outcome);

/* As a change that was made, or else as a plan. */
json_t *outcome_to_json(const struct outcome *outcome, bool made);
