#include "controller/change/harm.h"

enum { MOST_WARNINGS = 10 };

static char *trouble_of(const struct monitor *monitor, const struct listener_state *listener)
{
	const char *unreadable = clusters_error(monitor->clusters, listener->base_ring->pool);
	size_t count;
	const uint32_t *owners = packed_ring_owners(listener->transition->packed, &count);

	/* Under `all_down: refuse` the ring names nobody. */
	if (count && !owners[0] && listener->base_ring->members) {
		owners = listener->base_ring->ids;
		count = listener->base_ring->count;
	}
	if (unreadable)
		return g_strdup(unreadable);
	for (size_t i = 0; i < count; i++) {
		const struct backend_state *backend = monitor->backends.by_id[owners[i]];
		g_autofree char *trouble = backend ? backend_trouble(backend) : nullptr;

		if (backend && !backend->down)
			return g_strdup_printf("%s is drained", show_endpoint(&backend->at).text);
		if (trouble)
			return g_strdup_printf("%s: %s", show_endpoint(&backend->at).text, trouble);
	}
	return g_strdup("none has answered yet");
}

/* Whether the ring's backends have a health check. A change is never refused for the health of
 * unchecked ones. */
static bool is_vetted(const struct monitor *monitor, const struct base_ring *base_ring)
{
	return !base_ring->members || !base_ring->count ||
	       monitor->backends.by_id[base_ring->ids[0]]->plan;
}

/* A listener that is `all_down` and still has an owner that is up has only drained backends left,
 * which is refused even in an unchecked pool. */
static bool takes_last_backend(const struct monitor *monitor, const struct snapshot *snapshot,
			       const struct listener_state *listener)
{
	const struct listener_state *past =
		listener->all_down
			? snapshot_overlap(monitor->backends.live, &listener->at, nullptr)
			: nullptr;

	return past && past->base_ring && !past->all_down &&
	       packed_ring_has_owner_up(past->transition->packed, snapshot->backends) &&
	       (is_vetted(monitor, listener->base_ring) ||
		packed_ring_has_owner_up(listener->transition->packed, snapshot->backends));
}

bool keeps_services_up(const struct monitor *monitor, const struct snapshot *snapshot,
		       GError **error)
{
	EACH_FRONTEND(listener, snapshot)
	{
		if (!takes_last_backend(monitor, snapshot, listener))
			continue;

		g_autofree char *trouble = trouble_of(monitor, listener);

		return fail_as(
			error, FAILURE_NEEDS_FORCE,
			"service \"%s\" would be left with no healthy backend (%s); fix that, "
			"or do it anyway with --force",
			listener->service->name, trouble);
	}
	return true;
}

void warn_of_failures(const struct monitor *monitor, const struct precheck *precheck,
		      const struct snapshot *snapshot, struct outcome *outcome)
{
	g_autoptr(GHashTable) told = g_hash_table_new(nullptr, nullptr);

	EACH_BASE_RING(base_ring, snapshot) {
		const char *unreadable = clusters_error(monitor->clusters, base_ring->pool);

		if (unreadable && g_hash_table_add(told, (void *)unreadable))
			outcome_add(outcome, LIST_WARNINGS, "pool \"%s\": %s",
				    base_ring->pool->name, unreadable);
		for (uint32_t i = 0;
		     i < base_ring->count && g_hash_table_size(told) < MOST_WARNINGS; i++) {
			struct backend_state *backend = monitor->backends.by_id[base_ring->ids[i]];

			if (!backend->down ||
			    (backend->configured && !precheck_rejudges(precheck, backend)) ||
			    !g_hash_table_add(told, backend))
				continue;

			g_autofree char *trouble = backend_trouble(backend);

			outcome_add(outcome, LIST_WARNINGS,
				    "pool \"%s\": backend %s takes no traffic until it is up: %s",
				    base_ring->pool->name, show_endpoint(&backend->at).text,
				    trouble ? trouble : "it has not been probed yet");
		}
	}
}
