#include "compile/views.h"

void views_weigh(struct views *views, struct numbering *numbering, const GArray *drains)
{
	const GArray *backends = views->new->backends;

	views->known = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
	views->effective_weights = g_new(uint8_t, backends->len);
	views->drained = g_new0(bool, backends->len);
	for (uint32_t id = 0; id < backends->len; id++)
		views->effective_weights[id] = backend_list_at(backends, id)->effective_weight;
	EACH_ELEMENT(const struct drain, drain, drains) {
		uint32_t id = numbering_find(numbering, drain->pool, &drain->at);

		views->effective_weights[id] = 0;
		views->drained[id] = id != NO_BACKEND;
	}
}

void views_clear(struct views *views)
{
	g_clear_pointer(&views->known, g_hash_table_unref);
	g_clear_pointer(&views->effective_weights, g_free);
	g_clear_pointer(&views->drained, g_free);
}

static uint64_t hash_weights(const struct views *views, const struct base_ring *base_ring,
			     uint64_t seed)
{
	g_autofree uint16_t *states = g_new(uint16_t, base_ring->count + 1);

	for (uint32_t i = 0; i < base_ring->count; i++)
		states[i] = base_ring->fixed ? 0
					     : views->effective_weights[base_ring->ids[i]] |
						       views->drained[base_ring->ids[i]] << 8;
	return XXH3_64bits_withSeed(states, base_ring->count * sizeof(*states),
				    seed ^ base_ring->key);
}

static bool any_present(const struct ring *ring, const uint8_t *effective_weights)
{
	for (uint32_t i = 0; i < ring->count; i++)
		if (effective_weights[ring->arcs[i].owner])
			return true;
	return false;
}

static bool all_present(const struct ring *ring, const uint8_t *effective_weights)
{
	for (uint32_t i = 0; i < ring->count; i++)
		if (effective_weights[ring->arcs[i].owner] != WEIGHT_FULL)
			return false;
	return true;
}

/* If every backend is down, the backups take over. If they are down too, nobody owns the ring under
 * `all_down: refuse`, and otherwise all are used but the drained ones. */
static struct ring *fail_over(struct views *views, const struct ring *ring,
			      const struct base_ring *base_ring, const struct base_ring *from)
{
	const struct base_ring *sides[] = { base_ring, from };
	uint32_t limit = views->new->backends->len;

	if (any_present(ring, views->effective_weights))
		return ring_fail_over(ring, views->effective_weights, views->error);
	for (int i = 0; i < (from ? 2 : 1); i++) {
		if (!sides[i]->backup_ring)
			continue;

		g_autofree struct ring *backups =
			ring_rename(sides[i]->backup_ring, sides[i]->ids, views->error);

		if (!backups)
			return nullptr;
		if (any_present(backups, views->effective_weights))
			return ring_fail_over(backups, views->effective_weights, views->error);
	}
	if (base_ring->pool->all_down == ALL_DOWN_REFUSE)
		return ring_of_one(NO_BACKEND, views->error);

	g_autofree uint8_t *undrained = g_new(uint8_t, limit);

	for (uint32_t i = 0; i < ring->count; i++)
		undrained[ring->arcs[i].owner] =
			views->drained[ring->arcs[i].owner] ? 0 : WEIGHT_FULL;
	return ring_fail_over(ring, undrained, views->error);
}

/* An address that is in both pools has a number in each. Where it owns a position on both rings no
 * traffic moves, so the migration's percentage must not count that position. */
static struct ring *without_false_moves(const struct views *views, const struct ring *from,
					const struct ring *to)
{
	const GArray *backends = views->new->backends;
	struct ring *ring = ring_new((size_t)from->count + to->count, views->error);

	for (struct overlay o = { from, to }; ring && overlay_next(&o);)
		ring_append(ring, o.start,
			    o.owner_b && endpoint_same(&backend_list_at(backends, o.owner_a)->at,
						       &backend_list_at(backends, o.owner_b)->at)
				    ? o.owner_b
				    : o.owner_a);
	return ring;
}

static struct packed_ring *make_packed_ring(struct views *views, const struct base_ring *base_ring,
					    const struct base_ring *from, double fraction)
{
	GError **error = views->error;
	g_autofree struct ring *ring = base_ring_numbered(base_ring, error);

	if (ring && from) {
		g_autofree struct ring *to = g_steal_pointer(&ring);
		g_autofree struct ring *old = base_ring_numbered(from, error);

		if (old && strcmp(from->pool->name, base_ring->pool->name)) {
			g_autofree struct ring *whole = old;

			old = without_false_moves(views, whole, to);
		}
		ring = old ? ring_splice(old, to, fraction, error) : nullptr;
	}
	if (!ring)
		return nullptr;
	return (base_ring->layout == LAYOUT_SLOTS ? packed_ring_of_slots : packed_ring_new)(
		base_ring->fixed || all_present(ring, views->effective_weights)
			? g_steal_pointer(&ring)
			: fail_over(views, ring, base_ring, from),
		error);
}

/* One that this snapshot, or the last one, has under that key. */
static struct packed_ring *known_packed_ring(struct views *views, void *key)
{
	struct packed_ring *packed = g_hash_table_lookup(views->new->packed_rings, key);

	if (!packed &&
	    (packed = packed_ring_ref(g_hash_table_lookup(views->previous->packed_rings, key))))
		g_hash_table_insert(views->new->packed_rings, key, packed);
	return packed;
}

static struct packed_ring *keep_packed_ring(struct views *views, void *key,
					    struct packed_ring *packed)
{
	if (packed)
		g_hash_table_insert(views->new->packed_rings, key, packed);
	return packed;
}

static bool is_all_down(const struct views *views, const struct packed_ring *packed)
{
	size_t count;
	const uint32_t *owners = packed_ring_owners(packed, &count);

	for (size_t i = 0; i < count; i++)
		if (views->effective_weights[owners[i]])
			return false;
	return true;
}

const struct view *view_of(struct views *views, const struct base_ring *base_ring,
			   const struct base_ring *from)
{
	const uint64_t keys[] = { base_ring->key, from ? from->key : 0 };
	void *name = GSIZE_TO_POINTER(XXH3_64bits(keys, sizeof(keys)));
	struct view *view = g_hash_table_lookup(views->known, name);

	if (view)
		return view;

	const struct migration *migration =
		g_hash_table_lookup(views->migrations, base_ring->pool->name);
	double fraction = from ? migration->fraction : 1;
	uint64_t seed =
		from ? hash_weights(views, from, XXH3_64bits(&fraction, sizeof(fraction))) : 0;
	void *key = GSIZE_TO_POINTER(hash_weights(views, base_ring, seed));
	struct packed_ring *packed = known_packed_ring(views, key);

	if (!packed && !(packed = keep_packed_ring(
				 views, key, make_packed_ring(views, base_ring, from, fraction))))
		return nullptr;
	view = NEW(struct view, packed, is_all_down(views, packed));
	g_hash_table_insert(views->known, name, view);
	return view;
}

struct packed_ring *view_around_closed_ports(struct views *views, struct packed_ring *packed)
{
	size_t count, closed = 0;
	const uint32_t *owners = packed_ring_owners(packed, &count);
	uint64_t hash = packed->points.hash.low64 ^ packed->owners.hash.low64;

	for (size_t i = 0; i < count; i++) {
		if (backend_list_at(views->new->backends, owners[i])->udp_closed) {
			hash = XXH3_64bits_withSeed(&owners[i], sizeof(*owners), hash);
			closed++;
		}
	}
	if (!closed || closed == count)
		return packed;

	void *key = GSIZE_TO_POINTER(hash);
	struct packed_ring *known = known_packed_ring(views, key);

	if (known)
		return known;

	g_autofree uint8_t *weights = g_new(uint8_t, views->new->backends->len);

	for (size_t i = 0; i < count; i++)
		weights[owners[i]] = backend_list_at(views->new->backends, owners[i])->udp_closed
					     ? 0
					     : WEIGHT_FULL;
	return keep_packed_ring(
		views, key,
		packed_ring_new(ring_fail_over(packed->ring, weights, views->error), views->error));
}

struct packed_ring *view_of_one(struct views *views, uint32_t id)
{
	void *key = GSIZE_TO_POINTER(XXH3_64bits(&id, sizeof(id)));

	return known_packed_ring(views, key)
		       ?: keep_packed_ring(views, key, packed_ring_of_one(id, views->error));
}
