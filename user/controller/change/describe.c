#include "controller/change/describe.h"

#include "base/json.h"

enum { LINES_PER_POOL = 20, LINES_IN_SUMMARY = 3 };

struct backend_lines {
	json_t *result;
	const char *pool;
	uint32_t count;
};

static void add_backend_line(struct backend_lines *lines, const struct backend *old,
			     const struct backend *new)
{
	const char *address = (new ? new : old)->address;

	if (old && new && old->weight == new->weight && !g_strcmp0(old->name, new->name) &&
	    g_strv_equal((const char **)old->labels, (const char **)new->labels))
		return;
	if (lines->count++ >= LINES_PER_POOL)
		return;
	if (!old)
		json_add_line(lines->result, "changes", "pool \"%s\": add %s with weight %u",
			      lines->pool, address, new->weight);
	else if (!new)
		json_add_line(lines->result, "changes", "pool \"%s\": remove %s", lines->pool,
			      address);
	else if (old->weight != new->weight)
		json_add_line(lines->result, "changes",
			      "pool \"%s\": change the weight of %s from %u to %u", lines->pool,
			      address, old->weight, new->weight);
	else
		json_add_line(lines->result, "changes",
			      "pool \"%s\": change the name or labels of %s", lines->pool, address);
}

static void describe_pool(const struct pool *old, const struct pool *new, json_t *result)
{
	g_autoptr(GHashTable) left = g_hash_table_new(endpoint_hash, endpoint_same);
	struct backend_lines lines = { result, new->name };

	for (struct backend *backend = old->backends; backend < old->backends + old->backend_count;
	     backend++)
		g_hash_table_insert(left, &backend->at, backend);
	for (struct backend *backend = new->backends; backend < new->backends + new->backend_count;
	     backend++) {
		add_backend_line(&lines, g_hash_table_lookup(left, &backend->at), backend);
		g_hash_table_remove(left, &backend->at);
	}
	for (struct backend *backend = old->backends; backend < old->backends + old->backend_count;
	     backend++)
		if (g_hash_table_contains(left, &backend->at))
			add_backend_line(&lines, backend, NULL);
	if (lines.count > LINES_PER_POOL)
		json_add_line(result, "changes", "pool \"%s\": change %u more backends", new->name,
			      lines.count - LINES_PER_POOL);
	if (old->ring != new->ring || old->points != new->points)
		json_add_line(result, "changes",
			      "pool \"%s\": change the ring to %s with `points: %u`", new->name,
			      new->ring == RING_KETAMA ? "ketama" : "balanced", new->points);
	else if (!lines.count)
		json_add_line(result, "changes", "pool \"%s\": change its settings", new->name);
}

static void describe_pools(const struct config *old, const struct config *new, json_t *result)
{
	for (guint i = 0; i < new->pools->len; i++) {
		const struct pool *pool = new->pools->pdata[i],
				  *before = config_pool(old, pool->name, NULL);

		if (!before)
			json_add_line(result, "changes", "add pool \"%s\"", pool->name);
		else if (before->digest != pool->digest)
			describe_pool(before, pool, result);
	}
	for (guint i = 0; i < old->pools->len; i++) {
		const struct pool *pool = old->pools->pdata[i];

		if (!config_pool(new, pool->name, NULL))
			json_add_line(result, "changes", "remove pool \"%s\"", pool->name);
	}
}

static void describe_services(const struct config *old, const struct config *new, json_t *result)
{
	for (guint i = 0; i < new->services->len; i++) {
		const struct service *service = new->services->pdata[i];
		const struct service *before =
			g_hash_table_lookup(old->services_by_name, service->name);

		if (!before)
			json_add_line(result, "changes", "add service \"%s\" on %s", service->name,
				      show_listener(service->listeners).text);
		else if (strcmp(before->pool, service->pool) != 0)
			json_add_line(result, "changes",
				      "service \"%s\": move from pool \"%s\" to \"%s\"",
				      service->name, before->pool, service->pool);
		else if (before->digest != service->digest)
			json_add_line(result, "changes", "service \"%s\": change its settings",
				      service->name);
	}
	for (guint i = 0; i < old->services->len; i++) {
		const struct service *service = old->services->pdata[i];

		if (!g_hash_table_contains(new->services_by_name, service->name))
			json_add_line(result, "changes", "remove service \"%s\"", service->name);
	}
}

char *describe_changes(const struct config *old, const struct config *new, json_t *result)
{
	if (!old)
		return g_strdup_printf("serve %u service%s from %u pool%s", new->services->len,
				       new->services->len == 1 ? "" : "s", new->pools->len,
				       new->pools->len == 1 ? "" : "s");
	if (!g_bytes_equal(old->settings->text, new->settings->text))
		json_add_line(result, "changes", "change the top-level settings");
	describe_pools(old, new, result);
	describe_services(old, new, result);

	const json_t *lines = json_object_get(result, "changes");
	GString *summary = g_string_new(lines ? NULL : "keep the config as it is");

	for (size_t i = 0; i < MIN(json_array_size(lines), LINES_IN_SUMMARY); i++)
		g_string_append_printf(summary, "%s%s", i ? "; " : "",
				       json_string_value(json_array_get(lines, i)));
	if (json_array_size(lines) > LINES_IN_SUMMARY)
		g_string_append_printf(summary, "; and %zu more",
				       json_array_size(lines) - LINES_IN_SUMMARY);
	return g_string_free(summary, false);
}

/* A backend that only changes pools keeps its flows, so backends are compared by address. */
static uint32_t *number_by_address(const struct backends *backends)
{
	g_autoptr(GHashTable) first = g_hash_table_new(endpoint_hash, endpoint_same);
	uint32_t *numbers = g_new0(uint32_t, backends->limit);

	EACH_BACKEND(backend, backends) {
		const struct backend_state *same = g_hash_table_lookup(first, &backend->at);

		numbers[backend->id] = (same ? same : backend)->id;
		if (!same)
			g_hash_table_insert(first, &backend->at, backend);
	}
	return numbers;
}

struct mover {
	const struct backends *backends;
	GHashTable *known; /* by pair of packed rings */
	uint32_t *numbers;
};

static struct ring_diff moves_between(struct mover *mover, const struct listener_state *old,
				      const struct listener_state *new)
{
	const struct packed_ring *from = old->transition->packed, *to = new->transition->packed;
	void *key = GSIZE_TO_POINTER(XXH3_64bits((const void *[]){ from, to }, 2 * sizeof(void *)));
	const struct ring_diff *known = g_hash_table_lookup(mover->known, key);
	struct ring_diff diff = { 1, 1 };

	if (known)
		return *known;
	if (old->service && !strcmp(old->service->pool, new->service->pool) && !old->from &&
	    !new->from) {
		diff = ring_diff(from->ring, to->ring, mover->backends->limit);
	} else {
		mover->numbers =
			mover->numbers ? mover->numbers : number_by_address(mover->backends);

		g_autofree struct ring *a = ring_rename(from->ring, mover->numbers, NULL);
		g_autofree struct ring *b = ring_rename(to->ring, mover->numbers, NULL);

		if (a && b)
			diff = ring_diff(a, b, mover->backends->limit);
	}
	g_hash_table_insert(mover->known, key, g_memdup2(&diff, sizeof(diff)));
	return diff;
}

void describe_moves(const struct controller *controller, const struct snapshot *new, json_t *result)
{
	g_autoptr(GHashTable) known = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_autoptr(GHashTable) told = g_hash_table_new(NULL, NULL);
	struct mover mover = { &controller->backends, known };
	json_t *services = json_array();
	double most = 0;

	EACH_LISTENER(listener, new) {
		const struct listener_state *old =
			snapshot_overlap(controller->snapshot, &listener->at, NULL);

		if (!old || old->transition->packed == listener->transition->packed ||
		    listener->to_one_node || g_hash_table_contains(told, listener->service))
			continue;

		struct ring_diff diff = moves_between(&mover, old, listener);

		if (diff.moved == 0)
			continue;
		g_hash_table_add(told, (void *)listener->service);
		json_array_append_new(services,
				      json_pack("{ss ss sf sf}", "name", listener->service->name,
						"pool", listener->service->pool, "moved",
						diff.moved, "minimum", diff.minimum));
		most = MAX(most, diff.moved);
	}
	json_object_set_new(result, "services", services);
	json_object_set_new(result, "moved", json_real(most));
	g_free(mover.numbers);
}
