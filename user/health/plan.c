#include "health/plan.h"

#include "xxh.h"

static uint64_t hash_plan(const struct probe_plan *plan)
{
	const struct health *health = &plan->health;
	const char *texts[] = { health->target, health->host, plan->user, plan->password };
	const int64_t numbers[] = { health->kind,    health->port, health->interval,
				    health->timeout, health->rise, health->fall };
	uint64_t hash = XXH3_64bits_withSeed(plan->paths, plan->path_count * sizeof(*plan->paths),
					     XXH3_64bits(numbers, sizeof(numbers)));

	for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
		hash = XXH3_64bits_withSeed(texts[i], texts[i] ? strlen(texts[i]) + 1 : 0, hash);
	return hash;
}

const struct probe_plan *probe_plan_copy(const struct probe_plan *plan)
{
	struct probe_plan *copy = g_rc_box_new(struct probe_plan);

	*copy = *plan;
	copy->health.target = g_strdup(plan->health.target);
	copy->health.host = g_strdup(plan->health.host);
	copy->user = g_strdup(plan->user);
	copy->password = g_strdup(plan->password);
	copy->paths = g_memdup2(plan->paths, plan->path_count * sizeof(*plan->paths));
	copy->hash = hash_plan(plan);
	return copy;
}

const struct probe_plan *probe_plan_ref(const struct probe_plan *plan)
{
	return g_rc_box_acquire((struct probe_plan *)plan);
}

static void plan_clear(void *memory)
{
	struct probe_plan *plan = memory;

	g_free(plan->health.target);
	g_free(plan->health.host);
	g_free((void *)plan->user);
	g_free((void *)plan->password);
	g_free((void *)plan->paths);
}

void probe_plan_unref(const struct probe_plan *plan)
{
	if (plan)
		g_rc_box_release_full((void *)plan, plan_clear);
}

bool probe_plan_equal(const struct probe_plan *a, const struct probe_plan *b)
{
	return a && b ? a->hash == b->hash : a == b;
}
