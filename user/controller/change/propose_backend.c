#include "controller/change/propose_backend.h"

#include "config/resolve.h"
#include "controller/change/propose_config.h"

static bool address_in(const struct pool *pool, const char *text, struct endpoint *at)
{
	const struct backend *backend = pool_backend(pool, text, nullptr);

	if (backend)
		*at = backend->at;
	return backend;
}

/* In the config in force, in the one that a migration is leaving, or among the drains. */
static bool find_backend(const struct intent *intent, const char *pool_name, const char *text,
			 struct endpoint *at, GError **error)
{
	g_autoptr(Pool) pool = intent_resolve(intent, pool_name);

	if (pool && address_in(pool, text, at))
		return true;
	EACH_MIGRATION(migration, intent) {
		struct pool *old = config_pool(migration->from, pool_name, nullptr);
		g_autoptr(Pool) leaving =
			old ? pool_resolve(migration->from, old, intent->answers, nullptr)
			    : nullptr;

		if (leaving && address_in(leaving, text, at))
			return true;
	}
	if (endpoint_parse(text, at, nullptr) && intent_drain(intent, pool_name, at))
		return true;
	return config_pool(intent->config, pool_name, error) && pool_backend(pool, text, error);
}

static bool leaves_a_backend(const struct proposal *proposal, const struct intent *next,
			     const char *pool, GError **error)
{
	g_autoptr(GHashTable) drained = g_hash_table_new(endpoint_hash, endpoint_same);

	EACH_DRAIN(drain, next)
		if (!strcmp(drain->pool, pool))
			g_hash_table_add(drained, &drain->at);
	EACH_FRONTEND(listener, proposal->live)
	{
		const struct members *members = strcmp(listener->service->pool, pool)
							? nullptr
							: listener->base_ring->members;
		uint32_t i = 0;

		while (members && i < members->count &&
		       (!members->backends[i]->weight ||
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

bool propose_drain(struct proposal *proposal, GError **error)
{
	bool drain = proposal->request->kind == REQUEST_DRAIN;
	const char *pool = proposal->request->pool;
	struct endpoint at;

	if (!find_backend(proposal->next, pool, proposal->request->backend.address, &at, error))
		return false;
	proposal->outcome.address = show_endpoint(&at);
	if (!intent_set_drained(proposal->next, pool, &at, drain)) {
		outcome_add(&proposal->outcome, LIST_NOTES, "%s is %s, so nothing was done.",
			    show_endpoint(&at).text, drain ? "drained already" : "not drained");
		return true;
	}
	proposal->outcome.summary = g_strdup_printf(
		"pool \"%s\": %s %s", pool, drain ? "drain" : "enable", show_endpoint(&at).text);
	if (!drain)
		proposal->returning = at;
	return !drain || leaves_a_backend(proposal, proposal->next, pool, error);
}

static struct config *edit(const struct config *config, const struct control_request *request,
			   GError **error)
{
	const struct backend *backend = &request->backend;

	if (request->kind == REQUEST_ADD)
		return config_add_backend(config, request->pool, backend, error);
	if (request->kind == REQUEST_REMOVE)
		return config_remove_backend(config, request->pool, backend->address, error);
	return config_set_weight(config, request->pool, backend->address, backend->weight, error);
}

static void warn_if_drained(struct proposal *proposal, const struct backend *added)
{
	if (intent_drain(proposal->next, proposal->request->pool, &added->at))
		outcome_add(&proposal->outcome, LIST_WARNINGS,
			    "%s is still drained; `ringlb backend enable` gives it traffic",
			    added->address);
}

/* The pool's backend at the very address that the request would add, or nullptr. */
static const struct backend *find_present(const struct proposal *proposal)
{
	const struct control_request *request = proposal->request;
	const struct pool *pool = config_pool(proposal->next->config, request->pool, nullptr);
	struct endpoint at;
	bool is_address = endpoint_parse(request->backend.address, &at, nullptr);

	EACH_OF(backend, pool->backends, pool ? pool->backend_count : 0)
		if (is_address ? endpoint_same(&backend->at, &at)
			       : !g_ascii_strcasecmp(backend->address, request->backend.address))
			return backend;
	return nullptr;
}

/* What the command leaves out may be anything. */
static bool add_again(struct proposal *proposal, const struct backend *present, GError **error)
{
	const struct control_request *request = proposal->request;
	const struct backend *asked = &request->backend;

	if (!request->any_weight && asked->weight != present->weight)
		return fail(error,
			    "pool \"%s\" already has %s, with weight %u and not %u; change that "
			    "with `ringlb backend weight`",
			    request->pool, present->address, present->weight, asked->weight);
	if ((asked->name && g_strcmp0(asked->name, present->name)) ||
	    (asked->backup && !present->backup) || !backend_has_labels(present, asked->labels))
		return fail(error,
			    "pool \"%s\" already has %s, but not with that name, those labels or "
			    "that role; change "
			    "those with `ringlb apply`",
			    request->pool, present->address);
	outcome_add(&proposal->outcome, LIST_NOTES,
		    "Pool \"%s\" already has %s, with weight %u, so nothing was done.",
		    request->pool, present->address, present->weight);
	warn_if_drained(proposal, present);
	return true;
}

/* A weight of 0 serves as a drain too. */
static void note_returning(struct proposal *proposal)
{
	const struct control_request *request = proposal->request;
	const struct backend *backend =
		pool_backend(config_pool(proposal->next->config, request->pool, nullptr),
			     request->backend.address, nullptr);

	if (backend && !backend->weight)
		proposal->returning = backend->at;
}

bool propose_edit(struct proposal *proposal, GError **error)
{
	bool adds = proposal->request->kind == REQUEST_ADD;
	const struct backend *present = adds ? find_present(proposal) : nullptr;

	if (present)
		return add_again(proposal, present, error);

	g_autoptr(Config) config = edit(proposal->next->config, proposal->request, error);

	if (config && config->digest == proposal->next->config->digest) {
		outcome_add(&proposal->outcome, LIST_NOTES,
			    "The weight is unchanged, so nothing was done.");
		return true;
	}
	if (config && adds) {
		const struct pool *pool = config_pool(config, proposal->request->pool, nullptr);

		warn_if_drained(proposal, &pool->backends[pool->backend_count - 1]);
	}
	if (config && proposal->request->kind == REQUEST_WEIGHT)
		note_returning(proposal);
	return config && propose_config(proposal, config, error);
}

bool propose_in_out(struct proposal *proposal, GError **error)
{
	bool out = proposal->request->out;

	if (out == proposal->next->out)
		outcome_add(&proposal->outcome, LIST_NOTES, "This balancer is %s already.",
			    out ? "out" : "in");
	else
		proposal->outcome.summary =
			g_strdup(out ? "withdraw every VIP, and keep forwarding what still arrives"
				     : "announce the VIPs that can be served");
	if (!proposal->next->config->settings->announce_table)
		outcome_add(
			&proposal->outcome, LIST_NOTES,
			"The config has no `announce`, so only `status` and `ready` tell of it.");
	proposal->next->out = out;
	return true;
}
