#include "backends/open_rates.h"

#include "dataplane/counters.h"

/* Each backend takes a read for every CPU, and this holds up the event loop. */
enum { READS_A_TURN = 1 << 16 };

static void sample(struct backend_state *backend, const struct dataplane *dataplane, int64_t now)
{
	uint64_t opened = count_opened(dataplane, backend->id);

	/* Until a root has the backend, the counter is that of the last one with its number. */
	if (backend->opened_at && opened >= backend->opened)
		backend->open_rate = (double)(opened - backend->opened) * G_USEC_PER_SEC /
				     (double)(now - backend->opened_at);
	backend->opened = opened;
	backend->opened_at = now;
}

void open_rates_sample(struct backends *backends)
{
	const struct dataplane *dataplane = backends->interfaces->dataplane;
	uint32_t turns = 1 + backends->limit * dataplane->cpu_count / READS_A_TURN;
	int64_t now = g_get_monotonic_time();

	backends->rate_turn = (backends->rate_turn + 1) % turns;
	for (uint32_t id = backends->rate_turn; id < backends->limit; id += turns)
		if (backends->by_id[id])
			sample(backends->by_id[id], dataplane, now);
}
