/* Logs how the cluster's layout has changed: one line for each node, and for each move of slots. */
#pragma once

#include "redis/topology.h"

void log_layout_change(const struct topology *before, const struct topology *after);
