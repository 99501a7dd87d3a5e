/* The Redis slots that get the most requests, from the kernel's samples. */
#pragma once

#include "base/json.h"
#include "cli/names.h"
#include "redis/query.h"

/* An array with a report for that pool or, given nullptr, for each sampled one. Each lists its
 * `most` hottest slots. The names must have a config. docs/monitoring.md describes the members. */
json_t *hot_report(const struct names *names, const char *pool, uint32_t most, GError **error);
/* The same for one gateway, from its reply to RINGLB HOT. Its requests are keys. */
json_t *hot_report_of_gateway(const char *name, const redisReply *reply, uint32_t most);
