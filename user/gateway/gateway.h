/* The Redis gateway: a cluster that looks like one server. docs/gateway.md follows a request. */
#pragma once

#include "gateway/options.h"

/* Waits for the cluster, serves until SIGTERM or SIGINT, and then drains. */
bool gateway_run(const struct gateway_options *options, GError **error);
