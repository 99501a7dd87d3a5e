/* Reads the catalog on a thread of its own, since that blocks, and hands it to the main loop. */
#pragma once

#include <event2/event.h>

#include "gateway/catalog.h"

struct catalog_fetcher;

/* Called from the loop, with a catalog to keep or else an error. */
typedef void catalog_handler(struct catalog *catalog, const GError *error, void *context);

/* nullptr, with errno set, on failure. */
struct catalog_fetcher *catalog_fetcher_new(struct event_base *base,
					    const struct credentials *credentials,
					    catalog_handler *fetched, void *context);
/* Waits for a fetch that is under way. */
void catalog_fetcher_free(struct catalog_fetcher *fetcher);
/* False if one is under way already. */
bool catalog_fetcher_start(struct catalog_fetcher *fetcher, struct topology *topology);
