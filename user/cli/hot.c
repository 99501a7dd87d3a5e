#include "cli/hot.h"

#include "cli/command.h"
#include "dataplane/counters.h"
#include "dataplane/store.h"
#include "redis/key.h"
#include "state/saved.h"

struct sample {
	uint32_t slot;
	struct hot_slot hot;
};

struct node_heat {
	struct endpoint at;
	uint32_t slots;
	uint64_t requests;
};

struct heat {
	GHashTable *nodes;		      /* by address */
	struct node_heat *owners[SLOT_COUNT]; /* or nullptr */
};

static void set_owner(struct heat *heat, uint32_t slot, struct endpoint at)
{
	struct node_heat *node = g_hash_table_lookup(heat->nodes, &at);

	if (!node) {
		node = NEW(struct node_heat, at);
		g_hash_table_insert(heat->nodes, &node->at, node);
	}
	node->slots++;
	heat->owners[slot] = node;
}

/* The kernel has a table of slots only for `steer: slot`. */
static bool find_owners(const struct names *names, const struct pool *pool, struct heat *heat,
			GError **error)
{
	const struct root *root = names->dataplane->root;
	uint64_t hash = name_hash(pool->name);

	EACH_OF(rule, root->rules, root->rule_count) {
		if (steer_modes[rule->steer].layout != LAYOUT_SLOTS || rule->pool != hash)
			continue;

		g_autofree uint32_t *owners =
			store_read(names->dataplane, rule->ring.owners, SLOT_COUNT, error);

		for (uint32_t slot = 0; owners && slot < SLOT_COUNT; slot++)
			if (owners[slot] != NO_BACKEND)
				set_owner(heat, slot, backend_numbered(names, owners[slot]));
		return owners;
	}

	g_autoptr(Topology) topology = saved_topology(common.state_dir, cluster_key(pool));

	for (uint32_t slot = 0; topology && slot < SLOT_COUNT; slot++)
		if (topology_owner(topology, slot))
			set_owner(heat, slot, topology_owner(topology, slot)->at);
	return true;
}

static json_t *key_text(const char *bytes, size_t length)
{
	g_autofree char *text = bytes ? printable(bytes, (gssize)length) : nullptr;

	return json_text(text);
}

/* XDP writes the sample key with no lock. A half-written key hashes to another slot, and is left
 * out. */
static json_t *slot_report(const struct sample *sample, const struct node_heat *owner, double total)
{
	size_t length = MIN(sample->hot.key_size, KEY_MOST), tag_length = 0;
	const char *bytes = (const char *)sample->hot.key;
	const char *key = length && key_slot(bytes, length) == sample->slot ? bytes : nullptr;
	const char *tag = key ? key_tag(key, length, &tag_length) : nullptr;

	return json_pack("{si ss? sI sf so so}", "slot", sample->slot, "node",
			 owner ? show_endpoint(&owner->at).text : nullptr, "requests",
			 (json_int_t)sample->hot.requests, "share",
			 (double)sample->hot.requests / total, "tag", key_text(tag, tag_length),
			 "key", key_text(key, length));
}

static int hotter_sample(const void *first, const void *second)
{
	const struct sample *a = first, *b = second;

	if (a->hot.requests != b->hot.requests)
		return a->hot.requests > b->hot.requests ? -1 : 1;
	return (int)a->slot - (int)b->slot;
}

static int hotter_node(const void *first, const void *second)
{
	const struct node_heat *a = first, *b = second;

	if (a->requests != b->requests)
		return a->requests > b->requests ? -1 : 1;
	return endpoint_compare(&a->at, &b->at);
}

static json_t *nodes_report(const struct heat *heat, double total)
{
	g_autoptr(GList) nodes = g_list_sort(g_hash_table_get_values(heat->nodes), hotter_node);
	json_t *list = json_array();

	for (GList *item = nodes; item; item = item->next) {
		const struct node_heat *node = item->data;

		json_append(list, "{ss si sI sf}", "address", show_endpoint(&node->at).text,
			    "slots", node->slots, "requests", (json_int_t)node->requests, "share",
			    total > 0 ? (double)node->requests / total : 0);
	}
	return list;
}

static struct heat *heat_new(void)
{
	struct heat *heat = g_new0(struct heat, 1);

	heat->nodes = g_hash_table_new_full(endpoint_hash, endpoint_same, nullptr, g_free);
	return heat;
}

static void heat_free(struct heat *heat)
{
	g_hash_table_unref(heat->nodes);
	g_free(heat);
}

typedef struct heat Heat;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Heat, heat_free)

static json_t *heat_report(const char *name, struct heat *heat, GArray *samples, uint32_t most)
{
	uint64_t total = 0;

	g_array_sort(samples, hotter_sample);

	const struct sample *all = (void *)samples->data;
	json_t *slots = json_array();

	EACH_OF(sample, all, samples->len) {
		total += sample->hot.requests;
		if (heat->owners[sample->slot])
			heat->owners[sample->slot]->requests += sample->hot.requests;
	}
	for (guint i = 0; i < MIN(samples->len, most); i++)
		json_array_append_new(
			slots, slot_report(&all[i], heat->owners[all[i].slot], (double)total));
	return json_pack("{ss sI si so so}", "name", name, "requests", (json_int_t)total,
			 "slots_seen", samples->len, "slots", slots, "nodes",
			 nodes_report(heat, (double)total));
}

static json_t *pool_report(const struct names *names, const struct pool *pool, GArray *samples,
			   uint32_t most, GError **error)
{
	g_autoptr(Heat) heat = heat_new();

	return find_owners(names, pool, heat, error) ? heat_report(pool->name, heat, samples, most)
						     : nullptr;
}

json_t *hot_report_of_gateway(const char *name, const redisReply *reply, uint32_t most)
{
	const redisReply *owners = reply_field(reply, "owners"), *keys = reply_field(reply, "keys");
	const redisReply *read_from = reply_field(reply, "read-from");
	g_autoptr(GArray) samples = g_array_new(false, false, sizeof(struct sample));
	g_autoptr(Heat) heat = heat_new();
	struct endpoint at;

	for (size_t i = 0; reply_element(owners, i + 2); i += 3) {
		redisReply **range = owners->element + i;

		if (range[2]->str && endpoint_parse(range[2]->str, &at, nullptr))
			for (long long slot = MAX(range[0]->integer, 0);
			     slot <= MIN(range[1]->integer, SLOT_COUNT - 1); slot++)
				set_owner(heat, slot, at);
	}
	for (size_t i = 0; reply_element(keys, i + 1); i += 2) {
		struct sample sample = { (uint32_t)keys->element[i]->integer % SLOT_COUNT,
					 { .requests = keys->element[i + 1]->integer } };

		if (sample.hot.requests)
			g_array_append_val(samples, sample);
	}

	json_t *report = heat_report(name, heat, samples, most);

	json_object_set_new(report, "read_from", json_text(read_from ? read_from->str : nullptr));
	return json_pack("[o]", report);
}

static void collect(const struct hot_key *key, const struct hot_slot *hot, void *by_pool)
{
	GArray *samples = g_hash_table_lookup(by_pool, GSIZE_TO_POINTER(key->pool));

	if (samples && hot->requests)
		g_array_append_vals(samples, &(struct sample){ key->slot % SLOT_COUNT, *hot }, 1);
}

json_t *hot_report(const struct names *names, const char *only, uint32_t most, GError **error)
{
	const struct config *config = names->config;
	g_autoptr(GHashTable) by_pool =
		g_hash_table_new_full(nullptr, nullptr, nullptr, (GDestroyNotify)g_array_unref);
	g_autoptr(json_t) pools = json_array();

	EACH_SERVICE(service, config)
		if (steer_modes[service->steer].for_redis &&
		    (!only || !strcmp(service->pool, only)))
			g_hash_table_insert(by_pool, GSIZE_TO_POINTER(name_hash(service->pool)),
					    g_array_new(false, false, sizeof(struct sample)));
	hot_slots_each(names->dataplane, collect, by_pool);
	EACH_POOL(pool, config) {
		GArray *samples =
			g_hash_table_lookup(by_pool, GSIZE_TO_POINTER(name_hash(pool->name)));

		if (samples &&
		    json_array_append_new(pools, pool_report(names, pool, samples, most, error)))
			return nullptr;
	}
	return g_steal_pointer(&pools);
}
