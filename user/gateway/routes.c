#include "gateway/routes.h"

static uint16_t find_address(const struct routes *routes, const struct endpoint *at)
{
	for (uint32_t i = 0; i < routes->node_count; i++)
		if (endpoint_same(&routes->nodes[i].known.at, at))
			return i;
	return NO_NODE;
}

/* Upstreams to a node are closed when it leaves, so its number is free by the next topology. */
static uint16_t number_for(struct routes *routes, const struct endpoint *at)
{
	uint16_t number = find_address(routes, at);

	if (number != NO_NODE)
		return number;
	for (number = 0; number < routes->node_count && routes->nodes[number].member;)
		number++;
	if (number == routes->node_count)
		routes->nodes = g_renew(struct node_state, routes->nodes, ++routes->node_count);
	routes->nodes[number] = (struct node_state){ .known.at = *at };
	return number;
}

static void list_primaries(struct routes *routes)
{
	g_autofree bool *listed = g_new0(bool, routes->node_count);

	routes->primaries = g_renew(uint16_t, routes->primaries, routes->node_count);
	routes->primary_count = 0;
	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
		uint16_t owner = routes->owners[slot];

		if (owner != NO_NODE && !listed[owner]) {
			routes->primaries[routes->primary_count++] = owner;
			listed[owner] = true;
		}
	}
	/* A primary without slots counts too: it holds keys while it imports its first slot. */
	for (uint32_t i = 0; i < routes->node_count; i++) {
		const struct node_state *node = &routes->nodes[i];

		if (!listed[i] && node->member && node->known.primary && !node->known.failed)
			routes->primaries[routes->primary_count++] = i;
	}
}

static void keep_channel_node(struct routes *routes, bool first_time)
{
	uint16_t kept = first_time ? NO_NODE : routes->channel_node;

	if (kept == NO_NODE || !routes->nodes[kept].member || routes->nodes[kept].known.failed)
		routes->channel_node = routes_pick(routes, NO_NODE, INT64_MAX);
}

void routes_adopt(struct routes *routes, const struct topology *topology)
{
	g_autofree uint16_t *numbers = g_new(uint16_t, topology->node_count);
	bool first_time = !routes->node_count;

	for (uint32_t i = 0; i < topology->node_count; i++) {
		numbers[i] = number_for(routes, &topology->nodes[i].at);
		routes->nodes[numbers[i]].member = true;
	}
	for (uint32_t i = 0; i < routes->node_count; i++)
		routes->nodes[i].member = false;
	for (uint32_t i = 0; i < topology->node_count; i++) {
		struct node_state *node = &routes->nodes[numbers[i]];

		/* A dead node may still be listed at the address of its successor. */
		if (!node->member || node->known.failed)
			node->known = topology->nodes[i];
		node->member = true;
	}
	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
		uint16_t owner = topology->owners[slot], importer = topology->importers[slot];

		routes_move(routes, slot, owner == NO_OWNER ? NO_NODE : numbers[owner]);
		routes->importers[slot] = importer == NO_OWNER ? NO_NODE : numbers[importer];
	}
	list_primaries(routes);
	keep_channel_node(routes, first_time);
}

void routes_clear(struct routes *routes)
{
	g_free(routes->nodes);
	g_free(routes->primaries);
}

void routes_move(struct routes *routes, uint16_t slot, uint16_t node)
{
	routes->version += routes->owners[slot] != node;
	routes->owners[slot] = node;
}

/* The host may be the listed one, an announced hostname (even one that looks like an address), or
 * empty or "?" when the sender will not say. Only members are ever returned, so no reply can make
 * the gateway take a client's password elsewhere. */
uint16_t routes_find(const struct routes *routes, struct text name, uint16_t sender)
{
	const char *colon = memrchr(name.data, ':', name.size);
	uint16_t found = NO_NODE;
	uint32_t matches = 0;
	uint64_t port;

	if (!colon ||
	    !text_to_number((struct text){ colon + 1, name.data + name.size - colon - 1 }, &port))
		return NO_NODE;

	struct text host = { name.data, colon - name.data };
	bool unnamed = !host.size || text_is(host, "?");

	for (uint32_t i = 0; i < routes->node_count; i++) {
		const struct redis_node *node = &routes->nodes[i].known;

		if (!routes->nodes[i].member || node->at.port != port || i == sender)
			continue;
		if (text_is(host, node->host))
			return i;
		if (unnamed || text_is(host, node->hostname)) {
			found = i;
			matches++;
		}
	}
	return matches == 1 ? found : NO_NODE;
}

bool node_is_suspect(const struct node_state *node, int64_t now)
{
	return node->known.failed || node->hung || now < node->suspect_until;
}

uint16_t routes_pick(const struct routes *routes, uint16_t except, int64_t now)
{
	uint16_t fallback = NO_NODE;

	for (uint32_t i = 0; i < routes->primary_count; i++) {
		uint16_t number = routes->primaries[i];

		if (number == except)
			continue;
		if (!node_is_suspect(&routes->nodes[number], now))
			return number;
		if (fallback == NO_NODE ||
		    routes->nodes[number].suspect_until < routes->nodes[fallback].suspect_until)
			fallback = number;
	}
	return fallback;
}

uint16_t routes_channel_node(const struct routes *routes, int64_t now)
{
	uint16_t node = routes->channel_node;

	return node == NO_NODE || node_is_suspect(&routes->nodes[node], now)
		       ? routes_pick(routes, NO_NODE, now)
		       : node;
}
