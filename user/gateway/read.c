#include "gateway/read.h"

#include "gateway/order.h"

uint16_t read_node(struct redis_request *request, uint16_t primary, uint16_t slot)
{
	struct worker *worker = request->client->worker;
	const struct replication *shard = &worker->routes.nodes[primary].replication;
	uint32_t choices = shard->reader_count;

	if (!choices)
		return primary;
	/* A later write in this slot must not reach the replica before the read does. */
	order_note_multi_key(request->client, slot, false);
	choices += worker->options->read_from == READ_FROM_ANY &&
		   !node_is_suspect(&worker->routes.nodes[primary], worker->loop.now);
	/* One draw serves the whole request, so that a shard's slots share one write. It is random,
	 * since taking turns could fall in step with a client's pattern of keys. */
	if (!request->draw) {
		worker->draws = worker->draws * 6364136223846793005 + 1442695040888963407;
		request->draw = worker->draws >> 48 | 1;
	}

	uint32_t choice = request->draw * choices >> 16;

	return choice < shard->reader_count ? shard->readers[choice] : primary;
}

static bool is_late(const struct upstream *upstream)
{
	const struct worker *worker = upstream->worker;

	return upstream->first &&
	       worker->loop.now - upstream->active_at >= worker->options->miss_timeout;
}

struct part *read_send(struct redis_request *request, uint16_t node, struct text wire,
		       uint32_t replies)
{
	struct worker *worker = request->client->worker;
	bool to_replica = read_spreads(request) && worker->routes.nodes[node].replication.readable;
	struct upstream *upstream =
		to_replica ? upstream_shared(worker, request->login, node, LANE_REPLICA)
			   : request_upstream(request, node);

	if (request->read_modes & COMMAND_MISSES && !to_replica && is_late(upstream))
		return nullptr;

	struct part *part = request_send(request, upstream, wire, replies);

	part->to_replica = to_replica;
	count(&worker->stats.replica_reads, to_replica ? replies : 0);
	return part;
}

bool read_may_miss(const struct redis_request *request, struct text error)
{
	return request->read_modes & COMMAND_MISSES && is_unavailable(error);
}

void read_put_miss(const struct redis_request *request, struct buffer *out)
{
	count(&request->client->worker->stats.missed_keys, 1);
	put_null(out, request->login->resp3);
}

void reads_review(struct client *client)
{
	const struct worker *worker = client->worker;

	for (struct redis_request *request = client->first; request; request = request->next)
		if (request->read_modes & COMMAND_MISSES && request->parts && !request->done &&
		    worker->loop.now - request->sent_at >= worker->options->miss_timeout)
			request_finish(request);
}
