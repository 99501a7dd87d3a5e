#include "compile/base_ring.h"

enum { NODE_POINTS = 64 };

static bool follows_cluster(const struct pool *pool)
{
	return pool->redis_cluster[0];
}

struct base_ring_spec base_ring_spec_of(const struct config *config, const struct service *service,
					const struct address *vip)
{
	struct base_ring_spec spec = { config_pool(config, service->pool, nullptr),
				       service->require, steer_modes[service->steer].layout };

	if (forward_modes[service->forward].translates && vip)
		spec.family = address_family(vip);
	return spec;
}

uint64_t base_ring_key(const struct base_ring_spec *spec)
{
	const uint64_t parts[] = { spec->pool->digest, name_hash(spec->pool->name), spec->layout,
				   spec->family, spec->cluster.version };
	uint64_t key = XXH3_64bits(parts, sizeof(parts));

	for (char **label = spec->require; *label; label++)
		key = XXH3_64bits_withSeed(*label, strlen(*label), key);
	return key;
}

static void clear_base_ring(void *pointer)
{
	struct base_ring *base_ring = pointer;

	members_free(base_ring->members);
	pool_unref(base_ring->pool);
	g_free(base_ring->ids);
	g_free(base_ring->ring);
	g_free(base_ring->backup_ring);
}

struct base_ring *base_ring_ref(struct base_ring *base_ring)
{
	return g_rc_box_acquire(base_ring);
}

void base_ring_unref(struct base_ring *base_ring)
{
	g_rc_box_release_full(base_ring, clear_base_ring);
}

static bool is_of_family(const struct address *address, int family)
{
	return family == AF_UNSPEC || address_family(address) == family;
}

static bool add_member(struct base_ring *base_ring, struct numbering *numbering,
		       const struct endpoint *at, GError **error)
{
	uint32_t id = numbering_obtain(numbering, base_ring->pool->name, at, error);

	if (id)
		base_ring->ids[base_ring->count++] = id;
	return id;
}

static struct ring *place_members(const struct members *members, enum ring_layout layout,
				  GError **error)
{
	return layout == LAYOUT_SLOTS ? ring_place_slots(members->ring, members->count, error)
				      : members_place(members, error);
}

static bool place_backends(struct base_ring *base_ring, struct numbering *numbering,
			   const struct base_ring_spec *spec, GError **error)
{
	struct members *members = members_select(spec->pool, spec->require);

	base_ring->members = members;
	base_ring->ids = g_new0(uint32_t, members->count + 1);
	for (uint32_t i = 0; i < members->count; i++) {
		if (!is_of_family(&members->backends[i]->at.address, spec->family))
			continue;
		members->ring[base_ring->count] = members->ring[i];
		members->backends[base_ring->count] = members->backends[i];
		base_ring->has_limits |= members->backends[i]->max_connections != 0;
		if (!add_member(base_ring, numbering, &members->backends[i]->at, error))
			return false;
	}
	members->count = base_ring->count;
	members_weigh(members);

	g_autoptr(Members) backups = members_backups(members);

	if (backups && !(base_ring->backup_ring = place_members(backups, spec->layout, error)))
		return false;
	base_ring->ring = members->weight ? place_members(members, spec->layout, error)
					  : ring_of_one(base_ring->count, error);
	return base_ring->ring;
}

static struct ring *place_slots_as(const struct topology *topology, const uint32_t *indexes,
				   uint32_t nobody, GError **error)
{
	struct ring *ring = ring_new(SLOT_COUNT, error);

	for (uint32_t slot = 0; ring && slot < SLOT_COUNT; slot++) {
		uint32_t node = topology->owners[slot];

		ring_append(ring, slot << RING_SLOT_SHIFT,
			    node == NO_OWNER ? nobody : MIN(indexes[node], nobody));
	}
	return ring;
}

static bool place_nodes(struct base_ring *base_ring, struct numbering *numbering,
			const struct base_ring_spec *spec, GError **error)
{
	uint32_t count = spec->cluster.topology ? spec->cluster.topology->node_count : 0;
	g_autofree struct ring_member *members = g_new(struct ring_member, count);
	g_autofree uint32_t *indexes = g_new(uint32_t, count);

	base_ring->fixed = spec->layout == LAYOUT_SLOTS;
	base_ring->ids = g_new0(uint32_t, count + 1);
	for (uint32_t i = 0; i < count; i++) {
		const struct redis_node *node = &spec->cluster.topology->nodes[i];

		indexes[i] = node_has_address(node) && is_of_family(&node->at.address, spec->family)
				     ? base_ring->count
				     : UINT32_MAX;
		members[base_ring->count] = (struct ring_member){ node->id, 1 };
		if (indexes[i] != UINT32_MAX && !add_member(base_ring, numbering, &node->at, error))
			return false;
	}
	if (!base_ring->count)
		base_ring->ring = ring_of_one(base_ring->count, error);
	else if (base_ring->fixed)
		base_ring->ring =
			place_slots_as(spec->cluster.topology, indexes, base_ring->count, error);
	else
		base_ring->ring =
			ring_place(RING_BALANCED, NODE_POINTS, members, base_ring->count, error);
	return base_ring->ring;
}

struct base_ring *base_ring_new(struct numbering *numbering, const struct base_ring_spec *spec,
				GError **error)
{
	struct base_ring *base_ring = g_rc_box_new0(struct base_ring);

	base_ring->key = base_ring_key(spec);
	base_ring->pool = pool_ref(spec->pool);
	base_ring->layout = spec->layout;
	if (follows_cluster(spec->pool) ? place_nodes(base_ring, numbering, spec, error)
					: place_backends(base_ring, numbering, spec, error))
		return base_ring;
	base_ring_unref(base_ring);
	return nullptr;
}

struct ring *base_ring_numbered(const struct base_ring *base_ring, GError **error)
{
	return ring_rename(base_ring->ring, base_ring->ids, error);
}

uint64_t base_ring_fingerprint(struct base_ring *base_ring)
{
	if (!base_ring->fingerprint && base_ring->members && base_ring->members->weight)
		base_ring->fingerprint = ring_fingerprint(base_ring->ring, base_ring->members->ring,
							  base_ring->count);
	return base_ring->fingerprint;
}

static bool share_a_frontend(const struct service *a, const struct service *b)
{
	const struct listener *left = a->listeners, *right = b->listeners;

	if (a->publish && !g_strcmp0(a->publish, b->publish))
		return true;
	if (!a->listener_count || !b->listener_count)
		return false;
	return address_equal(&left->address, &right->address) &&
	       left->protocol == right->protocol && left->first == right->first;
}

const struct service *service_before(const struct config *earlier, const struct config *config,
				     const struct service *service)
{
	const struct service *before =
		g_hash_table_lookup(earlier->services_by_name, service->name);

	for (guint i = 0; !before && i < earlier->services->len; i++)
		if (share_a_frontend(earlier->services->pdata[i], service))
			before = earlier->services->pdata[i];
	if (!before ||
	    forward_modes[before->forward].translates != forward_modes[service->forward].translates)
		return nullptr;

	struct base_ring_spec old = base_ring_spec_of(earlier, before, nullptr),
			      new = base_ring_spec_of(config, service, nullptr);

	return old.layout == new.layout && !follows_cluster(old.pool) && !follows_cluster(new.pool)
		       ? before
		       : nullptr;
}

static bool place_alike(const struct base_ring_spec *a, const struct base_ring_spec *b)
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
	struct base_ring_spec old = base_ring_spec_of(earlier, before, nullptr),
			      new = base_ring_spec_of(config, service, nullptr);

	return base_ring_key(&old) != base_ring_key(&new) && !place_alike(&old, &new);
}
