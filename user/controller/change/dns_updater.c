#include "controller/change/dns_updater.h"

#include "base/log.h"

enum { REST_SECONDS = 2 };

static void changed(const struct outcome *outcome, const GError *error, void *argument)
{
	struct dns_updater *updater = argument;

	updater->submitted = false;
	updater->behind |= error != nullptr;
	if (error)
		updater->resting_until =
			g_get_monotonic_time() + REST_SECONDS * (int64_t)G_USEC_PER_SEC;
	else if (outcome_line(outcome, LIST_CHANGES, 0))
		log_info("DNS: %s", outcome->summary);
	discovery_set_holdup(updater->discovery, error ? error->message : nullptr);
}

/* It waits for the addresses of new SRV targets, so that they come in one change. */
void dns_updater_tick(struct dns_updater *updater, const struct intent *intent)
{
	updater->behind |= discovery_take_news(updater->discovery);
	if (!updater->behind || updater->submitted ||
	    g_get_monotonic_time() < updater->resting_until ||
	    discovery_is_pending(updater->discovery, intent))
		return;
	updater->behind = false;
	updater->submitted = true;
	queue_submit(updater->queue, control_request_new(REQUEST_ANSWERS, "DNS"), changed, updater);
}
