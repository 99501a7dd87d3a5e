/* Tells what the balancer did with a packet, in one line of words or of JSON. */
#pragma once

#include "cli/names.h"

/* `time` is in microseconds since 1970. The service is nullptr if it is unknown, or there is none.
 */
void print_trace(const struct trace_event *event, const struct service *service, int64_t time);
