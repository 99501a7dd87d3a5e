#include "config/members.h"

static int compare_backends(const void *a, const void *b, void *pool)
{
	return strcmp(backend_key(pool, *(const struct backend *const *)a),
		      backend_key(pool, *(const struct backend *const *)b));
}

struct members *members_select(const struct pool *pool, char **require)
{
	struct members *members = g_new0(struct members, 1);

	members->pool = pool;
	members->ring = g_new(struct ring_member, pool->backend_count + 1);
	members->backends = g_new(const struct backend *, pool->backend_count + 1);
	for (uint32_t i = 0; i < pool->backend_count; i++)
		if (!require || backend_has_labels(&pool->backends[i], require))
			members->backends[members->count++] = &pool->backends[i];
	qsort_r(members->backends, members->count, sizeof(const struct backend *), compare_backends,
		(void *)pool);
	for (uint32_t i = 0; i < members->count; i++) {
		const struct backend *backend = members->backends[i];

		members->ring[i].key = backend_key(pool, backend);
	}
	members_weigh(members);
	return members;
}

void members_weigh(struct members *members)
{
	bool only_backups = true;

	for (uint32_t i = 0; i < members->count; i++)
		only_backups &= members->backends[i]->backup || !members->backends[i]->weight;
	members->weight = 0;
	for (uint32_t i = 0; i < members->count; i++) {
		const struct backend *backend = members->backends[i];

		members->ring[i].weight = backend->backup && !only_backups ? 0 : backend->weight;
		members->weight += members->ring[i].weight;
	}
}

struct members *members_backups(const struct members *members)
{
	g_autoptr(Members) backups =
		NEW(struct members, .pool = members->pool, .count = members->count,
		    .ring = g_memdup2(members->ring, members->count * sizeof(*members->ring)));

	for (uint32_t i = 0; i < members->count; i++) {
		backups->ring[i].weight = members->backends[i]->weight - members->ring[i].weight;
		backups->weight += backups->ring[i].weight;
	}
	return backups->weight ? g_steal_pointer(&backups) : nullptr;
}

void members_free(struct members *members)
{
	if (!members)
		return;
	g_free(members->ring);
	g_free(members->backends);
	g_free(members);
}

struct ring *members_place(const struct members *members, GError **error)
{
	const struct pool *pool = members->pool;
	struct ring *ring =
		ring_place(pool->ring, pool->points, members->ring, members->count, error);

	if (!ring)
		g_prefix_error(error, "pool %s: ", pool->name);
	return ring;
}
