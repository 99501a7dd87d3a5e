/* The gateway's metrics page. */
#pragma once

#include "gateway/worker.h"

enum { HOT_WINDOW_SECONDS = 30 };

struct metrics_page {
	struct shared_state *shared;
	uint64_t refused_clients;
	/* Keys by slot at the last two turns of the window. Slots are ranked against the older. */
	uint64_t older[SLOT_COUNT], newer[SLOT_COUNT];
};

void metrics_page_turn_window(struct metrics_page *page);
void metrics_page_write(GString *text, void *page);
