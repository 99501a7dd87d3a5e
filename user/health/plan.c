#include "health/plan.h"

#include "xxh.h"

static uint64_t hash_plan(const struct probe_plan *plan)
{
	const struct health *health = &plan->health;
	const struct tls_files *tls = plan->tls_files ?: &(const struct tls_files){};
	const char *texts[] = { health->target,	 health->host, health->body,   health->send,
				health->command, plan->user,   plan->password, plan->pool,
				tls->ca,	 tls->cert,    tls->key };
	const int64_t numbers[] = { health->kind, health->port, health->interval, health->timeout,
				    health->rise, health->fall, !plan->tls_files };
	uint64_t hash = XXH3_64bits_withSeed(plan->paths, plan->path_count * sizeof(*plan->paths),
					     XXH3_64bits(numbers, sizeof(numbers)));

	hash = XXH3_64bits_withSeed(health->statuses, sizeof(health->statuses), hash);
	for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
		hash = XXH3_64bits_withSeed(texts[i], texts[i] ? strlen(texts[i]) + 1 : 0,
					    hash + i);
	return hash;
}

const struct probe_plan *probe_plan_copy(const struct probe_plan *plan)
{
	struct probe_plan *copy = g_rc_box_new(struct probe_plan);

	*copy = *plan;
	copy->health = health_copy(&plan->health);
	copy->pool = g_strdup(plan->pool);
	copy->user = g_strdup(plan->user);
	copy->password = g_strdup(plan->password);
	copy->paths = g_memdup2(plan->paths, plan->path_count * sizeof(*plan->paths));
	copy->hash = hash_plan(plan);
	copy->tls_files = nullptr;
	/* An HTTPS check sends no secret, so without a CA it need not know who answers. */
	if (plan->tls_files)
		copy->tls = tls_context_new(plan->tls_files, plan->health.kind == HEALTH_HTTPS &&
									     !plan->tls_files->ca
								     ? TLS_TRUSTING_CLIENT
								     : TLS_CLIENT);
	return copy;
}

const struct probe_plan *probe_plan_ref(const struct probe_plan *plan)
{
	return g_rc_box_acquire((struct probe_plan *)plan);
}

static void plan_clear(void *memory)
{
	struct probe_plan *plan = memory;

	health_clear(&plan->health);
	tls_context_free(plan->tls);
	g_free((void *)plan->pool);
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
