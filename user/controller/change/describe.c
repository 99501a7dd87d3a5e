#include "controller/change/describe.h"

#include "config/differences.h"
#include "controller/change/quic_breaks.h"

enum { LINES_PER_POOL = 20, LINES_IN_SUMMARY = 3 };

struct backend_lines {
	struct outcome *outcome;
	const char *pool;
	uint32_t count;
};

/* Takes the phrases. `what` is "pool" or "service". */
static void add_phrases(struct outcome *outcome, const char *what, const char *name,
			GPtrArray *phrases)
{
	EACH_POINTER(const char, phrase, phrases)
		outcome_add(outcome, LIST_CHANGES, "%s \"%s\": change %s", what, name, phrase);
	g_ptr_array_unref(phrases);
}

static void add_backend_line(struct backend_lines *lines, const struct backend *old,
			     const struct backend *new)
{
	const char *address = (new ? new : old)->address;

	/* Printing is too slow for every backend of a large pool. */
	if (old && new && old->digest == new->digest)
		return;

	g_autoptr(GPtrArray) phrases = old && new ? backend_differences(old, new) : nullptr;

	if (lines->count++ >= LINES_PER_POOL)
		return;
	if (!old)
		outcome_add(lines->outcome, LIST_CHANGES, "pool \"%s\": add %s%s with weight %u",
			    lines->pool, new->backup ? "the backup " : "", address, new->weight);
	else if (!new)
		outcome_add(lines->outcome, LIST_CHANGES, "pool \"%s\": remove %s", lines->pool,
			    address);
	else if (old->weight != new->weight && phrases->len == 1)
		outcome_add(lines->outcome, LIST_CHANGES,
			    "pool \"%s\": change the weight of %s from %u to %u", lines->pool,
			    address, old->weight, new->weight);
	else
		EACH_POINTER(const char, phrase, phrases)
			outcome_add(lines->outcome, LIST_CHANGES, "pool \"%s\": for %s, change %s",
				    lines->pool, address, phrase);
}

static void describe_pool(const struct pool *old, const struct pool *new, struct outcome *outcome)
{
	g_autoptr(GHashTable) left = g_hash_table_new(endpoint_hash, endpoint_same);
	struct backend_lines lines = { outcome, new->name };

	add_phrases(outcome, "pool", new->name, pool_differences(old, new));
	EACH_OF(backend, old->backends, old->backend_count)
		g_hash_table_insert(left, &backend->at, backend);
	EACH_OF(backend, new->backends, new->backend_count) {
		add_backend_line(&lines, g_hash_table_lookup(left, &backend->at), backend);
		g_hash_table_remove(left, &backend->at);
	}
	EACH_OF(backend, old->backends, old->backend_count)
		if (g_hash_table_contains(left, &backend->at))
			add_backend_line(&lines, backend, nullptr);
	if (lines.count > LINES_PER_POOL)
		outcome_add(outcome, LIST_CHANGES, "pool \"%s\": change %u more backends",
			    new->name, lines.count - LINES_PER_POOL);
}

static void describe_pools(const struct config *old, const struct config *new,
			   struct outcome *outcome)
{
	EACH_POOL(pool, new) {
		const struct pool *before = config_pool(old, pool->name, nullptr);

		if (!before)
			outcome_add(outcome, LIST_CHANGES, "add pool \"%s\"", pool->name);
		else if (before->digest != pool->digest)
			describe_pool(before, pool, outcome);
	}
	EACH_POOL(pool, old)
		if (!config_pool(new, pool->name, nullptr))
			outcome_add(outcome, LIST_CHANGES, "remove pool \"%s\"", pool->name);
}

/* Of the prefixes that are in `list` but not in `other`. */
static void describe_denied(const char *service, const char *verb, const struct prefix_list *list,
			    const struct prefix_list *other, struct outcome *outcome)
{
	g_auto(PrefixList) only = prefix_list_without(list, other);

	if (only.count)
		outcome_add(outcome, LIST_CHANGES, "service \"%s\": %s %s%s", service, verb,
			    show_prefix(only.items).text,
			    only.count > 1 ? show(" and %u more", only.count - 1).text : "");
}

static void describe_services(const struct config *old, const struct config *new,
			      struct outcome *outcome)
{
	EACH_SERVICE(service, new) {
		const struct service *before =
			g_hash_table_lookup(old->services_by_name, service->name);

		if (!before)
			outcome_add(outcome, LIST_CHANGES, "add service \"%s\" on %s",
				    service->name,
				    service->listener_count ? show_listener(service->listeners).text
							    : service->publish);
		else if (before->digest != service->digest)
			add_phrases(outcome, "service", service->name,
				    service_differences(before, service));
		if (before && before->deny.digest != service->deny.digest) {
			describe_denied(service->name, "deny", &service->deny, &before->deny,
					outcome);
			describe_denied(service->name, "stop denying", &before->deny,
					&service->deny, outcome);
		}
	}
	EACH_SERVICE(service, old)
		if (!g_hash_table_contains(new->services_by_name, service->name))
			outcome_add(outcome, LIST_CHANGES, "remove service \"%s\"", service->name);
}

static char *summary_of(const struct outcome *outcome)
{
	const GPtrArray *lines = outcome->lists[LIST_CHANGES];
	guint count = lines ? lines->len : 0;
	GString *summary = g_string_new(count ? nullptr : "keep the config as it is");

	for (guint i = 0; i < MIN(count, LINES_IN_SUMMARY); i++)
		g_string_append_printf(summary, "%s%s", i ? "; " : "", (char *)lines->pdata[i]);
	if (count > LINES_IN_SUMMARY)
		g_string_append_printf(summary, "; and %u more", count - LINES_IN_SUMMARY);
	return g_string_free(summary, false);
}

void describe_changes(const struct config *old, const struct config *new, struct outcome *outcome)
{
	if (!old) {
		outcome->summary =
			g_strdup_printf("serve %u service%s from %u pool%s", new->services->len,
					new->services->len == 1 ? "" : "s", new->pools->len,
					new->pools->len == 1 ? "" : "s");
		return;
	}

	g_autoptr(GPtrArray) phrases = settings_differences(old->settings, new->settings);

	EACH_POINTER(const char, phrase, phrases)
		outcome_add(outcome, LIST_CHANGES, "change %s", phrase);
	describe_pools(old, new, outcome);
	describe_services(old, new, outcome);
	outcome->summary = summary_of(outcome);
}

void describe_answers(const struct intent *old, const struct intent *new, struct outcome *outcome)
{
	EACH_POOL(pool, new->config) {
		g_autoptr(Pool) before = intent_resolve(old, pool->name);
		g_autoptr(Pool) after = intent_resolve(new, pool->name);

		if (before->digest != after->digest)
			describe_pool(before, after, outcome);
	}
	outcome->summary = summary_of(outcome);
}

/* A backend that only changes pools keeps its flows, so backends are compared by address. */
static uint32_t *number_by_address(const GArray *backends)
{
	g_autoptr(GHashTable) first = g_hash_table_new(endpoint_hash, endpoint_same);
	uint32_t *numbers = g_new0(uint32_t, backends->len);

	for (uint32_t id = 1; id < backends->len; id++) {
		const struct endpoint *at = &backend_list_at(backends, id)->at;

		if (!g_hash_table_contains(first, at))
			g_hash_table_insert(first, (void *)at, GUINT_TO_POINTER(id));
		numbers[id] = GPOINTER_TO_UINT(g_hash_table_lookup(first, at));
	}
	return numbers;
}

struct mover {
	const GArray *backends;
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
		diff = ring_diff(from->ring, to->ring, mover->backends->len);
	} else {
		mover->numbers =
			mover->numbers ? mover->numbers : number_by_address(mover->backends);

		g_autofree struct ring *a = ring_rename(from->ring, mover->numbers, nullptr);
		g_autofree struct ring *b = ring_rename(to->ring, mover->numbers, nullptr);

		if (a && b)
			diff = ring_diff(a, b, mover->backends->len);
	}
	g_hash_table_insert(mover->known, key, g_memdup2(&diff, sizeof(diff)));
	return diff;
}

static void clear_move(void *pointer)
{
	struct service_move *move = pointer;

	g_free(move->service);
	g_free(move->pool);
}

void describe_moves(const struct snapshot *live, const struct snapshot *new,
		    struct outcome *outcome)
{
	g_autoptr(GHashTable) known = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
	g_autoptr(GHashTable) told = g_hash_table_new(nullptr, nullptr);
	struct mover mover = { new->backends, known };

	outcome->moves = g_array_new(false, false, sizeof(struct service_move));
	g_array_set_clear_func(outcome->moves, clear_move);
	EACH_FRONTEND(listener, new)
	{
		const struct listener_state *old = snapshot_overlap(live, &listener->at, nullptr);

		if (!old || old->transition->packed == listener->transition->packed ||
		    listener->to_one_node || g_hash_table_contains(told, listener->service))
			continue;

		struct ring_diff diff = moves_between(&mover, old, listener);

		if (diff.moved == 0)
			continue;
		g_hash_table_add(told, (void *)listener->service);

		struct service_move move = { g_strdup(listener->service->name),
					     g_strdup(listener->service->pool), diff.moved,
					     diff.minimum };

		g_array_append_val(outcome->moves, move);
	}
	g_free(mover.numbers);
}

/* Under NAT a flow has an entry, whichever hash chose its backend. */
static bool keeps_flows(const struct listener_state *old, const struct service *service)
{
	if (forward_modes[old->forward].translates != forward_modes[service->forward].translates)
		return false;
	return old->steer == service->steer || (forward_modes[service->forward].translates &&
						steer_modes[old->steer].hashes_headers &&
						steer_modes[service->steer].hashes_headers);
}

static void find_service_breaks(const struct snapshot *live, const struct service *service,
				struct outcome *outcome)
{

	EACH_OF(listener, service->listeners, service->listener_count) {
		for (const struct listener_state *old = nullptr;
		     (old = snapshot_overlap(live, listener, old));) {
			bool by_forward = forward_modes[old->forward].translates !=
					  forward_modes[service->forward].translates;

			if (keeps_flows(old, service) && old->transition->arc_states &&
			    !forward_modes[service->forward].translates &&
			    !service_flow_timeout(service, listener->protocol)) {
				outcome_add(
					outcome, LIST_BREAKS,
					"service \"%s\": `flow_timeout: 0` breaks the connections "
					"that an earlier change left on their old backends",
					service->name);
				return;
			}
			if (keeps_flows(old, service))
				continue;
			outcome_add(outcome, LIST_BREAKS,
				    "service \"%s\": changing `%s` from %s to %s breaks its open "
				    "connections",
				    service->name, by_forward ? "forward" : "steer",
				    by_forward ? forward_names[old->forward]
					       : steer_names[old->steer],
				    by_forward ? forward_names[service->forward]
					       : steer_names[service->steer]);
			return;
		}
	}
}

void describe_breaks(const struct snapshot *live, const struct config *config,
		     struct outcome *outcome)
{
	EACH_SERVICE(service, config) {
		find_service_breaks(live, service, outcome);
		describe_quic_breaks(live, config, service, outcome);
	}
}
