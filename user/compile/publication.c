#include "compile/publication.h"

void publication_append(struct publication *publication, struct key_map map)
{
	packed_ring_ref(map.rings[0].packed);
	packed_ring_ref(map.rings[1].packed);
	publication->maps[publication->map_count++] = map;
}

void publication_free(struct publication *publication)
{
	EACH_OF(map, publication->maps, publication->map_count) {
		packed_ring_unref(map->rings[0].packed);
		packed_ring_unref(map->rings[1].packed);
	}
	g_free(publication);
}

/* The inputs outlast the controller in the file, so they go by addresses and not by numbers. */
static uint64_t hash_address(const struct endpoint *at, uint64_t seed)
{
	return XXH3_64bits_withSeed(&at->address, sizeof(at->address), seed << 16 ^ at->port);
}

static uint64_t hash_config(const struct base_ring *base_ring)
{
	const struct members *members = base_ring->members;
	uint64_t sum = (uint64_t)base_ring->pool->points << 8 | base_ring->pool->ring;

	for (uint32_t i = 0; i < members->count; i++)
		sum += hash_address(&members->backends[i]->at,
				    name_hash(members->ring[i].key) + members->ring[i].weight);
	return sum;
}

static void hash_absent(const struct publication_step *step, const struct base_ring *base_ring,
			uint64_t *inputs)
{
	for (uint32_t i = 0; base_ring && i < base_ring->count; i++) {
		uint32_t id = base_ring->ids[i];

		if (!step->effective_weights[id])
			inputs[step->drained[id] ? CAUSE_DRAIN : CAUSE_HEALTH] +=
				hash_address(&backend_list_at(step->backends, id)->at, 0);
	}
}

static bool maps_equal(const struct key_map *a, const struct key_map *b)
{
	bool equal = a->cut == b->cut;

	for (int i = 0; i < 2; i++)
		equal &= a->rings[i].kind == b->rings[i].kind &&
			 XXH128_isEqual(a->rings[i].packed->points.hash,
					b->rings[i].packed->points.hash) &&
			 XXH128_isEqual(a->rings[i].packed->owners.hash,
					b->rings[i].packed->owners.hash);
	return equal;
}

/* CAUSES if nothing has happened but a step of a migration or of a slow start. */
static enum change_cause cause_of(const struct publication *old, const struct publication *new,
				  bool migrating)
{
	bool same_config = old->inputs[CAUSE_CONFIG] == new->inputs[CAUSE_CONFIG];

	/* A migration may start at 0%, where nothing has moved yet. */
	if (maps_equal(old->maps, new->maps) && (same_config || !migrating))
		return CAUSES;
	if (!same_config)
		return CAUSE_CONFIG;
	/* Turning a migration back takes keys from backends that are alive, as a drain does. */
	if (old->inputs[CAUSE_DRAIN] != new->inputs[CAUSE_DRAIN] || new->progress < old->progress)
		return CAUSE_DRAIN;
	return old->inputs[CAUSE_HEALTH] != new->inputs[CAUSE_HEALTH] ? CAUSE_HEALTH : CAUSES;
}

/* By number: the backend itself, or nobody if it has left the service and is down. */
static uint32_t *number_survivors(const struct publication_step *step)
{
	uint32_t *survivors = g_new(uint32_t, step->backends->len);
	const struct base_ring *rings[] = { step->base_ring, step->from };

	for (uint32_t id = 0; id < step->backends->len; id++)
		survivors[id] = backend_list_at(step->backends, id)->down ? NO_BACKEND : id;
	EACH_OF(ring, rings, step->from ? 2 : 1)
		EACH_OF(id, (*ring)->ids, (*ring)->count)
			survivors[*id] = *id;
	return survivors;
}

static bool keep_only(struct packed_ring **packed, const uint32_t *survivors, GError **error)
{
	size_t count, i = 0;
	const uint32_t *owners = packed_ring_owners(*packed, &count);

	while (i < count && survivors[owners[i]] == owners[i])
		i++;
	if (i == count)
		return true;

	struct packed_ring *rest =
		packed_ring_new(ring_rename((*packed)->ring, survivors, error), error);

	if (rest) {
		packed_ring_unref(*packed);
		*packed = rest;
	}
	return rest;
}

/* A removed backend is probed for as long as it is some key's previous owner. Once it is found down
 * it is forgotten, since its address may be given to something else. */
static bool forget_departed(struct publication *publication, const struct publication_step *step,
			    GError **error)
{
	g_autofree uint32_t *survivors = number_survivors(step);

	EACH_OF(map, publication->maps + 1, publication->map_count - 1)
		if (!keep_only(&map->rings[0].packed, survivors, error) ||
		    !keep_only(&map->rings[1].packed, survivors, error))
			return false;
	return true;
}

static void inherit_past(struct publication *new, const struct publication *old, bool migrating)
{
	struct key_map replaced = old->maps[0];

	replaced.cause = cause_of(old, new, migrating);
	if (replaced.cause != CAUSES)
		publication_append(new, replaced);
	EACH_OF(map, old->maps + 1, old->map_count - 1)
		if (replaced.cause != CAUSE_CONFIG && map->cause != replaced.cause &&
		    new->map_count < G_N_ELEMENTS(new->maps))
			publication_append(new, *map);
}

struct publication *publication_advance(const struct publication *old,
					const struct publication_step *step, GError **error)
{
	struct publication *new = g_new0(struct publication, 1);

	publication_append(new, step->live);
	new->progress = step->progress;
	new->inputs[CAUSE_CONFIG] = hash_config(step->base_ring);
	hash_absent(step, step->base_ring, new->inputs);
	hash_absent(step, step->from, new->inputs);
	if (old)
		inherit_past(new, old, step->from);
	else if (step->from)
		publication_append(new, key_map_of(step->from_ring));
	if (forget_departed(new, step, error))
		return new;
	publication_free(new);
	return nullptr;
}
