/* Sizes the flow tables by their use. A table starts small, grows as flows come, and is never
 * larger than its config allows. include/table.h describes how flows outlive a resize. */
#pragma once

#include <event2/event.h>

#include "dataplane/flows.h"

struct resizer;

/* Calls `due` when the next root would get other tables than the live one has. */
struct resizer *resizer_new(struct event_base *base, struct dataplane *dataplane,
			    void (*due)(void *user), void *user, GError **error);
void resizer_free(struct resizer *resizer);

/* Gives the next root its table, for at most `limit` flows. With 0 it gets none. */
bool resizer_place(struct resizer *resizer, enum table_kind kind, uint32_t limit,
		   struct table_place *place, GError **error);

/* Why a table could not be resized just now, or nullptr. */
const char *resizer_error(const struct resizer *resizer);
