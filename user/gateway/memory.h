/* Keeps the buffers of all threads within --max-memory: first by holding clients back, and then by
 * closing the one that holds most. */
#pragma once

#include "gateway/worker.h"

void memory_enforce_limit(struct worker *worker);
