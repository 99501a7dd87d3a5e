#include "gateway/metrics_page.h"

#include "base/metrics.h"

#define PREFIX "ringlb_gateway_"
#define TOTAL(shared, field) total(shared, offsetof(struct stats, field))

enum { HOT_SLOTS = 10 };

static uint64_t total(const struct shared_state *shared, size_t offset)
{
	uint64_t sum = 0;

	for (guint i = 0; i < shared->workers->len; i++) {
		struct worker *worker = shared->workers->pdata[i];

		sum += *(counter *)((char *)&worker->stats + offset);
	}
	return sum;
}

static uint64_t keys_in(const struct shared_state *shared, uint32_t slot)
{
	return total(shared, offsetof(struct stats, slot_keys) + slot * sizeof(counter));
}

void metrics_page_turn_window(struct metrics_page *page)
{
	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
		page->older[slot] = page->newer[slot];
		page->newer[slot] = keys_in(page->shared, slot);
	}
}

static void write_one(GString *text, const char *name, const char *type, const char *help,
		      uint64_t value)
{
	metric_family(text, name, type, help);
	metric_sample(text, name, (double)value, nullptr);
}

static void write_histogram(GString *text, const struct shared_state *shared, const char *name,
			    const char *help, size_t offset)
{
	g_autofree char *bucket = g_strconcat(name, "_bucket", nullptr);
	g_autofree char *sum = g_strconcat(name, "_sum", nullptr);
	g_autofree char *number = g_strconcat(name, "_count", nullptr);
	double seen = 0;

	metric_family(text, name, "histogram", help);
	for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
		g_autofree char *bound = g_strdup_printf("%d", 1 << i);

		seen += (double)total(shared, offset + i * sizeof(counter));
		metric_sample(text, bucket, seen, "le", bound, nullptr);
	}
	metric_sample(text, bucket, seen, "le", "+Inf", nullptr);
	metric_sample(text, sum, (double)total(shared, offset + offsetof(struct histogram, sum)),
		      nullptr);
	metric_sample(text, number, seen, nullptr);
}

static void write_hot_slots(GString *text, const struct metrics_page *page)
{
	g_autofree uint64_t *recent = g_new(uint64_t, SLOT_COUNT);
	uint64_t all = 0;

	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++)
		all += recent[slot] = keys_in(page->shared, slot) - page->older[slot];
	metric_family(
		text, PREFIX "hot_slot_share", "gauge",
		"The busiest slots' shares of the keys asked for in the last 30 to 60 seconds");
	for (int rank = 0; rank < HOT_SLOTS; rank++) {
		uint32_t hottest = 0;

		for (uint32_t slot = 1; slot < SLOT_COUNT; slot++)
			hottest = recent[slot] > recent[hottest] ? slot : hottest;
		if (!recent[hottest])
			break;

		const struct redis_node *owner = topology_owner(page->shared->topology, hottest);
		g_autofree char *slot = g_strdup_printf("%u", hottest);

		metric_sample(text, PREFIX "hot_slot_share", (double)recent[hottest] / (double)all,
			      "slot", slot, "node", owner ? show_endpoint(&owner->at).text : "",
			      nullptr);
		recent[hottest] = 0;
	}
}

static void write_nodes(GString *text, const struct topology *topology)
{
	metric_family(text, PREFIX "node_slots", "gauge", "Slots that each node owns");
	for (uint32_t i = 0; i < topology->node_count; i++) {
		const struct redis_node *node = &topology->nodes[i];
		const char *role = node->primary ? "primary" : "replica";

		metric_sample(text, PREFIX "node_slots", node->slot_count, "node",
			      show_node(node).text, "id", node->id, "state",
			      node->failed ? "failed" : role, nullptr);
	}
}

/* It runs on the main thread, which alone replaces the shared topology. */
void metrics_page_write(GString *text, void *data)
{
	const struct metrics_page *page = data;
	const struct shared_state *shared = page->shared;

#define WRITE(name, help)                                                                          \
	write_one(text, PREFIX #name "_total", "counter", help, TOTAL(shared, name));
	GATEWAY_COUNTERS(WRITE)
#undef WRITE
	write_one(text, PREFIX "refused_clients_total", "counter",
		  "Clients turned away at --max-clients", page->refused_clients);
	write_one(text, PREFIX "clients", "gauge", "Clients connected", shared->clients);
	write_one(text, PREFIX "node_connections", "gauge", "Connections to nodes",
		  TOTAL(shared, node_connections));
	write_one(text, PREFIX "buffer_bytes", "gauge", "Memory that counts towards --max-memory",
		  pool_total());
	write_histogram(text, shared, PREFIX "batch_slots",
			"Slots in each command that can be split",
			offsetof(struct stats, batch_slots));
	write_histogram(text, shared, PREFIX "batch_nodes",
			"Nodes in each command that can be split",
			offsetof(struct stats, batch_nodes));
	write_hot_slots(text, page);
	write_nodes(text, shared->topology);
}
