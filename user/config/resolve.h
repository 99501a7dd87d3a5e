/* From a pool that has DNS names to one that has only addresses. It asks nobody.
 *
 * `answers` is a JSON object. Under each backend's `query` it has the records of net/dns.h, sorted:
 * addresses, or those of SRV, whose targets are keys of it in turn. */
#pragma once

#include "base/json.h"
#include "config/config.h"

#define SRV_QUERY "SRV " /* and then the name */

/* Returns a reference: to the pool itself, if it has no names. An address that a service could not
 * use is left out, with a line in `problems` unless that is nullptr. */
struct pool *pool_resolve(const struct config *config, struct pool *pool, const json_t *answers,
			  GPtrArray *problems);
