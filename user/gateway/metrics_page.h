/* The gateway's metrics page. */
#pragma once

#include "gateway/worker.h"

struct metrics_page {
	struct shared_state *shared;
	uint64_t refused_clients;
};

void metrics_page_write(GString *text, void *page);
