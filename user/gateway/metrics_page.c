#include "gateway/metrics_page.h"

#include "base/metrics.h"
#include "base/text.h"
#include "gateway/hot_slots.h"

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

static void write_one(GString *text, const char *name, const char *type, const char *help,
		      uint64_t value)
{
	metric_family(text, name, type, help);
	metric_sample(text, name, (double)value, nullptr);
}

/* The buckets that a histogram shows, by their powers of two, and the size of its unit. */
struct histogram_scale {
	unsigned first, last;
	double per_unit;
};

static const struct histogram_scale batch_scale = { 0, 14, 1 }, time_scale = { 6, 23, 1e6 };

/* `command` is its label, or nullptr. */
static void write_histogram(GString *text, const struct shared_state *shared, const char *name,
			    const char *command, size_t offset, const struct histogram_scale *scale)
{
	g_autofree char *bucket = g_strconcat(name, "_bucket", nullptr);
	g_autofree char *sum = g_strconcat(name, "_sum", nullptr);
	g_autofree char *number = g_strconcat(name, "_count", nullptr);
	const char *label = command ? "command" : nullptr;
	double seen = 0;

	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		seen += (double)total(shared, offset + offsetof(struct histogram, buckets) +
						      i * sizeof(counter));
		if (i >= scale->first && i <= scale->last)
			metric_sample(text, bucket, seen, "le",
				      show("%.9g", (1 << i) / scale->per_unit).text, label, command,
				      nullptr);
	}
	metric_sample(text, bucket, seen, "le", "+Inf", label, command, nullptr);
	metric_sample(text, sum,
		      (double)total(shared, offset + offsetof(struct histogram, sum)) /
			      scale->per_unit,
		      label, command, nullptr);
	metric_sample(text, number, seen, label, command, nullptr);
}

static size_t of_command(unsigned number, size_t field)
{
	return offsetof(struct stats, commands) + number * sizeof(struct command_stats) + field;
}

/* Returns their sum. Only commands that have been counted are shown. */
static uint64_t write_by_command(GString *text, const struct shared_state *shared, const char *name,
				 const char *help, size_t field)
{
	uint64_t sum = 0;

	metric_family(text, name, "counter", help);
	for (unsigned i = OTHER_COMMAND; i < MAX_COMMAND_NUMBERS && command_name(i); i++) {
		uint64_t value = total(shared, of_command(i, field));

		if (value)
			metric_sample(text, name, (double)value, "command", command_name(i),
				      nullptr);
		sum += value;
	}
	return sum;
}

static void write_commands(GString *text, const struct shared_state *shared)
{
	uint64_t calls = write_by_command(text, shared, PREFIX "command_calls_total",
					  "Commands received, by name",
					  offsetof(struct command_stats, calls));

	write_one(text, PREFIX "commands_total", "counter", "Commands received", calls);
	write_by_command(text, shared, PREFIX "crossslot_total",
			 "Commands refused for having keys in several slots",
			 offsetof(struct command_stats, crossslot));
	metric_family(text, PREFIX "command_duration_seconds", "histogram",
		      "From taking up a command that needs a node until its reply is next in line");
	for (unsigned i = OTHER_COMMAND; i < MAX_COMMAND_NUMBERS && command_name(i); i++) {
		size_t offset = of_command(i, offsetof(struct command_stats, microseconds));

		if (total(shared, offset + offsetof(struct histogram, sum)))
			write_histogram(text, shared, PREFIX "command_duration_seconds",
					command_name(i), offset, &time_scale);
	}
}

static void write_hot_slots(GString *text, const struct metrics_page *page)
{
	g_autofree uint64_t *recent = hot_slots_recent(page->shared);
	uint64_t all = 0;

	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++)
		all += recent[slot];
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
	write_one(text, PREFIX "readable_replicas", "gauge", "Replicas that --read-from uses now",
		  TOTAL(shared, readable_replicas) / shared->workers->len);
	write_commands(text, shared);
	metric_family(text, PREFIX "batch_slots", "histogram", "Slots in each split request");
	write_histogram(text, shared, PREFIX "batch_slots", nullptr,
			offsetof(struct stats, batch_slots), &batch_scale);
	metric_family(text, PREFIX "batch_nodes", "histogram", "Nodes in each split request");
	write_histogram(text, shared, PREFIX "batch_nodes", nullptr,
			offsetof(struct stats, batch_nodes), &batch_scale);
	write_hot_slots(text, page);
	write_nodes(text, shared->topology);
}
