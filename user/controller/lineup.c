#include "controller/lineup.h"

enum { SLOT_SHIFT = 18, NODE_POINTS = 64 };

static bool follows_cluster(const struct pool *pool)
{
	return pool->redis_cluster[0];
}

struct lineup_order lineup_order_of(const struct config *config, const struct service *service,
				    const struct address *vip)
{
	struct lineup_order order = { config_pool(config, service->pool, NULL), service->require };

	if (service->steer == STEER_SLOT || service->steer == STEER_KEY)
		order.kind = LINEUP_SLOTS;
	else if (service->steer == STEER_NODE)
		order.kind = LINEUP_NODES;
	if (service->forward == FORWARD_NAT && vip)
		order.family = address_family(vip);
	return order;
}

uint64_t lineup_key(const struct lineup_order *order)
{
	const uint64_t parts[] = { order->pool->digest, name_hash(order->pool->name), order->kind,
				   order->family, order->topology_version };
	uint64_t key = XXH3_64bits(parts, sizeof(parts));

	for (char **label = order->require; *label; label++)
		key = XXH3_64bits_withSeed(*label, strlen(*label), key);
	return key;
}

static void clear_lineup(void *pointer)
{
	struct lineup *lineup = pointer;

	if (lineup->members)
		members_free(lineup->members);
	pool_unref(lineup->pool);
	g_free(lineup->ids);
	g_free(lineup->ring);
}

struct lineup *lineup_ref(struct lineup *lineup)
{
	return g_rc_box_acquire(lineup);
}

void lineup_unref(struct lineup *lineup)
{
	g_rc_box_release_full(lineup, clear_lineup);
}

static bool is_of_family(const struct address *address, int family)
{
	return family == AF_UNSPEC || address_family(address) == family;
}

static bool enlist(struct lineup *lineup, struct servers *servers, const struct endpoint *at,
		   GError **error)
{
	const struct server *server = servers_obtain(servers, lineup->pool->name, at, error);

	if (server)
		lineup->ids[lineup->count++] = server->id;
	lineup->has_ipv6 |= address_is_ipv6(&at->address);
	return server;
}

static struct ring *ring_of_nobody(const struct lineup *lineup, GError **error)
{
	struct ring *ring = ring_new(1, error);

	if (ring)
		ring_append(ring, 0, lineup->count);
	return ring;
}

static bool place_backends(struct lineup *lineup, struct servers *servers,
			   const struct lineup_order *order, GError **error)
{
	struct members *members = members_select(order->pool, order->require);

	lineup->members = members;
	lineup->ids = g_new0(uint32_t, members->count + 1);
	members->weight = 0;
	for (uint32_t i = 0; i < members->count; i++) {
		if (!is_of_family(&members->backends[i]->at.address, order->family))
			continue;
		members->ring[lineup->count] = members->ring[i];
		members->backends[lineup->count] = members->backends[i];
		members->weight += members->ring[i].weight;
		if (!enlist(lineup, servers, &members->backends[i]->at, error))
			return false;
	}
	members->count = lineup->count;
	if (!members->weight)
		lineup->ring = ring_of_nobody(lineup, error);
	else if (order->kind == LINEUP_SLOTS)
		lineup->ring = ring_place_slots(members->ring, members->count, error);
	else
		lineup->ring = members_place(members, error);
	return lineup->ring;
}

static struct ring *place_slots_as(const struct topology *topology, const uint32_t *indexes,
				   uint32_t nobody, GError **error)
{
	struct ring *ring = ring_new(SLOT_COUNT, error);

	for (uint32_t slot = 0; ring && slot < SLOT_COUNT; slot++) {
		uint32_t node = topology->owners[slot];

		ring_append(ring, slot << SLOT_SHIFT,
			    node == NO_OWNER ? nobody : MIN(indexes[node], nobody));
	}
	return ring;
}

static bool place_nodes(struct lineup *lineup, struct servers *servers,
			const struct lineup_order *order, GError **error)
{
	uint32_t count = order->topology ? order->topology->node_count : 0;
	g_autofree struct ring_member *members = g_new(struct ring_member, count);
	g_autofree uint32_t *indexes = g_new(uint32_t, count);

	lineup->fixed = order->kind == LINEUP_SLOTS;
	lineup->ids = g_new0(uint32_t, count + 1);
	for (uint32_t i = 0; i < count; i++) {
		const struct redis_node *node = &order->topology->nodes[i];

		indexes[i] =
			node_has_address(node) && is_of_family(&node->at.address, order->family)
				? lineup->count
				: UINT32_MAX;
		members[lineup->count] = (struct ring_member){ node->id, 1 };
		if (indexes[i] != UINT32_MAX && !enlist(lineup, servers, &node->at, error))
			return false;
	}
	if (!lineup->count)
		lineup->ring = ring_of_nobody(lineup, error);
	else if (lineup->fixed)
		lineup->ring = place_slots_as(order->topology, indexes, lineup->count, error);
	else
		lineup->ring =
			ring_place(RING_BALANCED, NODE_POINTS, members, lineup->count, error);
	return lineup->ring;
}

struct lineup *lineup_new(struct servers *servers, const struct lineup_order *order, GError **error)
{
	struct lineup *lineup = g_rc_box_new0(struct lineup);

	lineup->key = lineup_key(order);
	lineup->pool = pool_ref(order->pool);
	lineup->kind = order->kind;
	if (follows_cluster(order->pool) ? place_nodes(lineup, servers, order, error)
					 : place_backends(lineup, servers, order, error))
		return lineup;
	lineup_unref(lineup);
	return NULL;
}

struct ring *lineup_ring(const struct lineup *lineup, GError **error)
{
	return ring_rename(lineup->ring, lineup->ids, error);
}

uint64_t lineup_fingerprint(struct lineup *lineup)
{
	if (!lineup->fingerprint && lineup->members && lineup->members->weight)
		lineup->fingerprint =
			ring_fingerprint(lineup->ring, lineup->members->ring, lineup->count);
	return lineup->fingerprint;
}

static bool listen_alike(const struct service *a, const struct service *b)
{
	const struct listener *left = a->listeners, *right = b->listeners;

	return address_equal(&left->address, &right->address) &&
	       left->protocol == right->protocol && left->first == right->first;
}

const struct service *service_before(const struct config *earlier, const struct config *config,
				     const struct service *service)
{
	const struct service *before =
		g_hash_table_lookup(earlier->services_by_name, service->name);

	for (guint i = 0; !before && i < earlier->services->len; i++)
		if (listen_alike(earlier->services->pdata[i], service))
			before = earlier->services->pdata[i];
	if (!before || (before->forward == FORWARD_NAT) != (service->forward == FORWARD_NAT))
		return NULL;

	struct lineup_order old = lineup_order_of(earlier, before, NULL),
			    new = lineup_order_of(config, service, NULL);

	return old.kind == new.kind && !follows_cluster(old.pool) && !follows_cluster(new.pool)
		       ? before
		       : NULL;
}

static bool place_alike(const struct lineup_order *a, const struct lineup_order *b)
{
	g_autoptr(Members) left = members_select(a->pool, a->require);
	g_autoptr(Members) right = members_select(b->pool, b->require);

	if (a->pool->ring != b->pool->ring || a->pool->points != b->pool->points ||
	    left->count != right->count)
		return false;
	for (uint32_t i = 0; i < left->count; i++)
		if (left->ring[i].weight != right->ring[i].weight ||
		    strcmp(left->ring[i].key, right->ring[i].key) != 0 ||
		    !endpoint_same(&left->backends[i]->at, &right->backends[i]->at))
			return false;
	return true;
}

bool rings_differ(const struct config *earlier, const struct service *before,
		  const struct config *config, const struct service *service)
{
	struct lineup_order old = lineup_order_of(earlier, before, NULL),
			    new = lineup_order_of(config, service, NULL);

	return lineup_key(&old) != lineup_key(&new) && !place_alike(&old, &new);
}
