#include "redis/topology.h"

static const char *const endpoint_types[] = { "not-asked", "ip", "hostname", "unknown-endpoint" };

struct topology *topology_new(uint32_t node_count)
{
	struct topology *topology =
		g_atomic_rc_box_alloc0(sizeof(*topology) + node_count * sizeof(*topology->nodes));

	topology->node_count = node_count;
	memset(topology->owners, 0xff, sizeof(topology->owners));
	memset(topology->importers, 0xff, sizeof(topology->importers));
	return topology;
}

struct shown show_node(const struct redis_node *node)
{
	if (node_has_address(node))
		return show_endpoint(&node->at);
	return show("%.64s:%u", node->host, node->port);
}

void topology_count_slots(struct topology *topology)
{
	for (uint32_t i = 0; i < topology->node_count; i++)
		topology->nodes[i].slot_count = 0;
	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++)
		if (topology->owners[slot] != NO_OWNER)
			topology->nodes[topology->owners[slot]].slot_count++;
}

struct topology *topology_ref(struct topology *topology)
{
	return g_atomic_rc_box_acquire(topology);
}

void topology_unref(struct topology *topology)
{
	if (topology)
		g_atomic_rc_box_release(topology);
}

const struct redis_node *topology_owner(const struct topology *topology, uint32_t slot)
{
	return topology->owners[slot] == NO_OWNER ? nullptr
						  : &topology->nodes[topology->owners[slot]];
}

static bool node_equal(const struct redis_node *a, const struct redis_node *b)
{
	return !strcmp(a->id, b->id) && endpoint_same(&a->at, &b->at) &&
	       !strcmp(a->host, b->host) && a->port == b->port &&
	       !strcmp(a->hostname, b->hostname) && a->endpoint_type == b->endpoint_type &&
	       a->primary == b->primary && a->failed == b->failed;
}

bool topology_equal(const struct topology *a, const struct topology *b)
{
	if (a->node_count != b->node_count)
		return false;
	for (uint32_t i = 0; i < a->node_count; i++)
		if (!node_equal(&a->nodes[i], &b->nodes[i]))
			return false;
	return !memcmp(a->owners, b->owners, sizeof(a->owners)) &&
	       !memcmp(a->importers, b->importers, sizeof(a->importers));
}

static json_t *node_to_json(const struct redis_node *node)
{
	return json_pack("{ss ss ss si ss ss sb sb sI s[]}", "id", node->id, "address",
			 show_endpoint(&node->at).text, "host", node->host, "port", node->port,
			 "hostname", node->hostname, "endpoint_type",
			 endpoint_types[node->endpoint_type], "primary", node->primary, "failed",
			 node->failed, "epoch", (json_int_t)node->epoch, "slots");
}

json_t *topology_to_json(const struct topology *topology)
{
	json_t *nodes = json_array();

	for (uint32_t i = 0; i < topology->node_count; i++)
		json_array_append_new(nodes, node_to_json(&topology->nodes[i]));
	for (int first = 0, last = 0; first < SLOT_COUNT; first = ++last) {
		uint16_t owner = topology->owners[first];

		while (last + 1 < SLOT_COUNT && topology->owners[last + 1] == owner)
			last++;
		if (owner != NO_OWNER)
			json_append(json_object_get(json_array_get(nodes, owner), "slots"), "[ii]",
				    first, last);
	}
	return json_pack("{so}", "nodes", nodes);
}

static bool slots_from_json(json_t *ranges, struct topology *topology, uint16_t owner)
{
	EACH_JSON(range, ranges) {
		int first, last;

		if (json_unpack(range, "[ii]", &first, &last) || first < 0 || last >= SLOT_COUNT)
			return false;
		while (first <= last)
			topology->owners[first++] = owner;
	}
	return true;
}

static bool node_from_json(json_t *json, struct topology *topology, uint16_t index)
{
	struct redis_node *node = &topology->nodes[index];
	const char *id, *address, *host = nullptr, *hostname, *type;
	int port = 0, primary, failed;
	json_int_t epoch;
	json_t *slots;

	if (json_unpack(json, "{ss ss s?s s?i ss ss sb sb sI so}", "id", &id, "address", &address,
			"host", &host, "port", &port, "hostname", &hostname, "endpoint_type", &type,
			"primary", &primary, "failed", &failed, "epoch", &epoch, "slots", &slots))
		return false;
	*node = (struct redis_node){ .primary = primary, .failed = failed, .epoch = epoch };
	g_strlcpy(node->id, id, sizeof(node->id));
	g_strlcpy(node->hostname, hostname, sizeof(node->hostname));
	for (size_t i = 0; i < G_N_ELEMENTS(endpoint_types); i++)
		if (!strcmp(type, endpoint_types[i]))
			node->endpoint_type = i;
	if (!endpoint_parse(address, &node->at, nullptr))
		return false;

	/* Files of version 0.1.0 have only the address. */
	g_strlcpy(node->host, host ? host : show_address(&node->at.address).text,
		  sizeof(node->host));
	node->port = host ? port : node->at.port;
	return slots_from_json(slots, topology, index);
}

struct topology *topology_from_json(json_t *json, GError **error)
{
	json_t *nodes = json_object_get(json, "nodes");

	if (!json_is_array(nodes) || json_array_size(nodes) >= NO_OWNER)
		return fail_null(error, "the saved Redis topology has no usable list of nodes");

	g_autoptr(Topology) topology = topology_new(json_array_size(nodes));

	for (uint32_t i = 0; i < topology->node_count; i++)
		if (!node_from_json(json_array_get(nodes, i), topology, i))
			return fail_null(error, "node %u of the saved Redis topology is damaged",
					 i + 1);
	topology_count_slots(topology);
	return g_steal_pointer(&topology);
}
