#include "gateway/memory.h"

#include "gateway/client_loop.h"
#include "gateway/client_memory.h"

static struct client *find_largest(struct worker *worker, size_t *most)
{
	struct client *client, *largest = nullptr;

	*most = 0;
	LIST_FOREACH(client, &worker->clients, among_all) {
		size_t held = client_memory(client);

		if (held > *most) {
			largest = client;
			*most = held;
		}
	}
	return largest;
}

static bool is_largest_anywhere(const struct shared_state *shared, size_t held)
{
	for (guint i = 0; i < shared->workers->len; i++)
		if (((struct worker *)shared->workers->pdata[i])->largest_client > held)
			return false;
	return true;
}

/* Threads publish their largest client as soon as memory is short, so that by the time it runs out
 * each knows whether the offender is its own. */
static bool cut_largest(struct worker *worker, size_t limit)
{
	size_t held;
	struct client *largest = find_largest(worker, &held);

	worker->largest_client = held;
	if (!largest || (pool_total() <= limit && !client_is_stuck(largest)))
		return false;
	/* If no client holds much, the memory belongs to requests of clients that have closed.
	 * Those will time out, so nobody is closed for them. */
	if (held < limit / 2 / MAX(worker->shared->clients, 1) ||
	    !is_largest_anywhere(worker->shared, held))
		return false;
	client_cut(largest, "--max-memory");
	pool_trim(true);
	return true;
}

void memory_enforce_limit(struct worker *worker)
{
	size_t limit = worker->options->total_memory, tight = limit / 4 * 3;

	if (pool_total() > tight) {
		pool_trim(true);
		while (worker->loop.now != worker->memory_checked_at && pool_total() > tight &&
		       cut_largest(worker, limit))
			continue;
		worker->memory_checked_at = worker->loop.now;
	}
	worker->short_of_memory = pool_total() > tight;
	if (!worker->short_of_memory && worker->largest_client)
		worker->largest_client = 0;
}
