/* Turns fresh DNS answers into changes, so that new addresses are probed before the old ones go. */
#pragma once

#include "backends/discovery.h"
#include "controller/change/queue.h"

struct dns_updater {
	struct queue *queue;
	struct discovery *discovery;
	bool behind;	       /* the intent may lack an answer */
	bool submitted;	       /* and a change is on its way */
	int64_t resting_until; /* after one has failed */
};

/* `intent` is the one in force. */
void dns_updater_tick(struct dns_updater *updater, const struct intent *intent);
