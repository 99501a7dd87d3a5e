/* Proposals of the one-line commands. */
#include "base/json.h"
#include "controller/change/proposals.h"

/* In the config in force, in the one that a migration is leaving, or among the drains. */
static bool find_backend(const struct intent *intent, const char *pool_name, const char *text,
			 struct endpoint *at, GError **error)
{
	const struct pool *pool = config_pool(intent->config, pool_name, NULL);
	const struct backend *backend = pool ? pool_backend(pool, text, NULL) : NULL;

	for (guint i = 0; !backend && i < intent->migrations->len; i++) {
		const struct pool *leaving =
			config_pool(intent_migration_at(intent, i)->from, pool_name, NULL);

		backend = leaving ? pool_backend(leaving, text, NULL) : NULL;
	}
	if (backend) {
		*at = backend->at;
		return true;
	}
	if (endpoint_parse(text, at, NULL) && intent_drain(intent, pool_name, at))
		return true;
	return config_pool(intent->config, pool_name, error) && pool_backend(pool, text, error);
}

static bool leaves_a_backend(const struct controller *controller, const struct intent *next,
			     const char *pool, GError **error)
{
	g_autoptr(GHashTable) drained = g_hash_table_new(endpoint_hash, endpoint_same);

	for (guint i = 0; i < next->drains->len; i++)
		if (!strcmp(g_array_index(next->drains, struct drain, i).pool, pool))
			g_hash_table_add(drained, &g_array_index(next->drains, struct drain, i).at);
	EACH_LISTENER(listener, controller->snapshot) {
		const struct members *members =
			strcmp(listener->service->pool, pool) ? NULL : listener->base_ring->members;
		uint32_t i = 0;

		while (members && i < members->count &&
		       (!members->ring[i].weight ||
			g_hash_table_contains(drained, &members->backends[i]->at)))
			i++;
		if (members && i == members->count)
			return fail(error,
				    "that would drain the last backend of service \"%s\"; enable "
				    "or add another first",
				    listener->service->name);
	}
	return true;
}

static bool propose_drain(struct controller *controller, struct change *change, bool drain,
			  GError **error)
{
	const char *pool = json_get_text(change->request, "pool");
	struct endpoint at;

	if (!find_backend(change->next, pool, json_get_text(change->request, "address"), &at,
			  error))
		return false;
	json_object_set_new(change->result, "address", json_string(show_endpoint(&at).text));
	if (!intent_set_drained(change->next, pool, &at, drain)) {
		json_add_line(change->result, "notes", "%s is %s, so nothing was done.",
			      show_endpoint(&at).text, drain ? "drained already" : "not drained");
		return true;
	}
	change->summary = g_strdup_printf("pool \"%s\": %s %s", pool, drain ? "drain" : "enable",
					  show_endpoint(&at).text);
	return !drain || leaves_a_backend(controller, change->next, pool, error);
}

static struct config *edit(const struct config *config, const json_t *request, GError **error)
{
	const char *action = json_get_text(request, "action"),
		   *pool = json_get_text(request, "pool");
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	json_t *label;
	size_t i;

	json_array_foreach(json_object_get(request, "labels"), i, label)
		if (json_is_string(label))
			g_strv_builder_add(builder, json_string_value(label));

	g_auto(GStrv) labels = g_strv_builder_end(builder);
	struct backend backend = { (char *)json_get_text(request, "address"),
				   .name = (char *)json_get_text(request, "name"),
				   .weight = (uint32_t)json_get_number(request, "weight"),
				   .labels = labels };

	if (!strcmp(action, "add"))
		return config_add_backend(config, pool, &backend, error);
	if (!strcmp(action, "remove"))
		return config_remove_backend(config, pool, backend.address, error);
	return config_set_weight(config, pool, backend.address, backend.weight, error);
}

static void warn_if_drained(struct change *change, const struct config *config)
{
	const struct pool *pool = config_pool(config, json_get_text(change->request, "pool"), NULL);
	const struct backend *added = &pool->backends[pool->backend_count - 1];

	if (intent_drain(change->next, pool->name, &added->at))
		json_add_line(change->result, "warnings",
			      "%s is still drained; `ringlb backend enable` gives it traffic",
			      added->address);
}

bool propose_backend(struct controller *controller, struct change *change, GError **error)
{
	const char *action = json_get_text(change->request, "action");

	if (!action || !json_get_text(change->request, "pool") ||
	    !json_get_text(change->request, "address"))
		return fail(error, "the request needs an action, a pool and an address");
	if (!strcmp(action, "drain") || !strcmp(action, "enable"))
		return propose_drain(controller, change, !strcmp(action, "drain"), error);

	g_autoptr(Config) config = edit(change->next->config, change->request, error);

	if (config && config->digest == change->next->config->digest) {
		json_add_line(change->result, "notes",
			      "The weight is unchanged, so nothing was done.");
		return true;
	}
	if (config && !strcmp(action, "add"))
		warn_if_drained(change, config);
	return config && propose_config(controller, change, config, error);
}

bool propose_in_out(struct controller *controller, struct change *change, GError **error)
{
	bool out = json_get_flag(change->request, "out");

	if (out == change->next->out)
		json_add_line(change->result, "notes", "This balancer is %s already.",
			      out ? "out" : "in");
	else
		change->summary =
			g_strdup(out ? "withdraw every VIP, and keep forwarding what still arrives"
				     : "announce the VIPs that can be served");
	if (!change->next->config->settings->announce_table)
		json_add_line(
			change->result, "notes",
			"The config has no `announce`, so only `status` and `ready` tell of it.");
	change->next->out = out;
	return true;
}
