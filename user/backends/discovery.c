#include "backends/discovery.h"

#include "base/problems.h"
#include "config/resolve.h"
#include "net/dns.h"

enum { MOST_ASKING = 64, TICK_MICROSECONDS = 100000 };
enum { LEAST_TTL = 1, MOST_TTL = 3600, RETRY_SECONDS = 2 };

struct discovery {
	struct event_base *base;
	struct event *timer;
	GHashTable *names; /* struct dns_name, by query */
	GQueue due;	   /* those that wait for their turn to ask */
	unsigned asking;
	bool has_news;
	char *holdup;
};

struct dns_name {
	struct discovery *owner;
	char *query;
	json_t *records;   /* the last good answer, or nullptr */
	const char *error; /* of the last lookup, or nullptr */
	int64_t due_at;	   /* by g_get_monotonic_time(); INT64_MAX while it waits or asks */
	struct dns_query *lookups[2]; /* under way: for SRV, or for A and AAAA */
};

static bool is_srv(const struct dns_name *name)
{
	return g_str_has_prefix(name->query, SRV_QUERY);
}

static const char *text_of(const struct dns_name *name)
{
	return name->query + (is_srv(name) ? strlen(SRV_QUERY) : 0);
}

static void end_lookups(struct dns_name *name)
{
	name->owner->asking -= name->lookups[0] != nullptr;
	g_clear_pointer(&name->lookups[0], dns_query_free);
	g_clear_pointer(&name->lookups[1], dns_query_free);
}

static void name_free(void *pointer)
{
	struct dns_name *name = pointer;

	g_queue_remove(&name->owner->due, name);
	end_lookups(name);
	json_decref(name->records);
	g_free(name->query);
	g_free(name);
}

/* A name that has no answer yet goes first, since a change may be waiting for it. */
static void enqueue(struct dns_name *name)
{
	name->due_at = INT64_MAX;
	(name->records || name->error ? g_queue_push_tail : g_queue_push_head)(&name->owner->due,
									       name);
}

static struct dns_name *follow(struct discovery *discovery, const char *query, const json_t *known)
{
	struct dns_name *name = g_hash_table_lookup(discovery->names, query);

	if (name)
		return name;
	name = NEW(struct dns_name, discovery, g_strdup(query),
		   json_incref(json_object_get(known, query)));
	g_hash_table_insert(discovery->names, name->query, name);
	enqueue(name);
	return name;
}

static void follow_targets(const struct dns_name *name, const json_t *known)
{
	EACH_JSON(record, name->records)
		if (json_get_text(record, "target"))
			follow(name->owner, json_get_text(record, "target"), known);
}

/* Servers shuffle their records, which must not look like a change. */
static json_t *sorted(const json_t *records)
{
	g_autoptr(GTree) tree =
		g_tree_new_full((GCompareDataFunc)(void *)strcmp, nullptr, free, nullptr);
	json_t *list = json_array();

	EACH_JSON(record, records)
		g_tree_insert(tree, json_dumps(record, JSON_ENCODE_ANY), record);
	for (GTreeNode *node = g_tree_node_first(tree); node; node = g_tree_node_next(node))
		json_array_append(list, g_tree_node_value(node));
	return list;
}

/* Returns whether there were any. */
static bool keep_family(const struct dns_name *name, bool ipv6, json_t *records)
{
	size_t before = json_array_size(records);

	EACH_JSON(address, name->records)
		if (json_is_string(address) &&
		    (strchr(json_string_value(address), ':') != nullptr) == ipv6)
			json_array_append(records, address);
	return json_array_size(records) > before;
}

/* A family whose lookup fails keeps its addresses. So does a name that is said to have none at all:
 * health checks will tell whether they are gone. Returns when to ask again, in seconds. */
static uint32_t take_answers(struct dns_name *name)
{
	g_autoptr(json_t) records = json_array();
	uint32_t ttl = MOST_TTL;
	bool answered = false;

	name->error = nullptr;
	for (int i = 0; i < 2 && name->lookups[i]; i++) {
		const struct dns_result *result = dns_query_result(name->lookups[i]);

		if (!result->error) {
			json_array_extend(records, result->records);
			ttl = CLAMP(result->ttl, LEAST_TTL, ttl);
			answered = true;
		} else if (!result->absent && keep_family(name, i, records)) {
			name->error = result->error;
		}
	}
	if (!answered) {
		name->error = name->error ?: dns_query_result(name->lookups[0])->error;
		return RETRY_SECONDS;
	}

	json_t *fresh = sorted(records);

	name->owner->has_news |= !json_equal(fresh, name->records);
	json_decref(name->records);
	name->records = fresh;
	follow_targets(name, nullptr);
	return name->error ? MIN(ttl, RETRY_SECONDS) : ttl;
}

static void ask_those_due(struct discovery *discovery);

static void lookup_ended(void *argument)
{
	struct dns_name *name = argument;

	if (!dns_query_result(name->lookups[0]) ||
	    (name->lookups[1] && !dns_query_result(name->lookups[1])))
		return;
	name->due_at = g_get_monotonic_time() + take_answers(name) * (int64_t)G_USEC_PER_SEC;
	end_lookups(name);
	ask_those_due(name->owner);
}

static void ask_those_due(struct discovery *discovery)
{
	for (; discovery->asking < MOST_ASKING && discovery->due.length; discovery->asking++) {
		struct dns_name *name = g_queue_pop_head(&discovery->due);

		name->lookups[0] =
			dns_query_new(discovery->base, text_of(name),
				      is_srv(name) ? DNS_SRV : DNS_A, lookup_ended, name);
		if (!is_srv(name))
			name->lookups[1] = dns_query_new(discovery->base, text_of(name), DNS_AAAA,
							 lookup_ended, name);
	}
}

static void tick(evutil_socket_t fd, short what, void *argument)
{
	struct discovery *discovery = argument;
	int64_t now = g_get_monotonic_time();
	struct dns_name *name;
	GHashTableIter iterator;

	g_hash_table_iter_init(&iterator, discovery->names);
	while (g_hash_table_iter_next(&iterator, nullptr, (void **)&name))
		if (name->due_at <= now)
			enqueue(name);
	ask_those_due(discovery);
	if (g_hash_table_size(discovery->names))
		evtimer_add(discovery->timer, (&(struct timeval){ 0, TICK_MICROSECONDS }));
}

struct discovery *discovery_new(struct event_base *base)
{
	struct discovery *discovery =
		NEW(struct discovery, base,
		    .names = g_hash_table_new_full(g_str_hash, g_str_equal, nullptr, name_free));

	discovery->timer = evtimer_new(base, tick, discovery);
	return discovery;
}

void discovery_free(struct discovery *discovery)
{
	g_queue_clear(&discovery->due);
	g_hash_table_unref(discovery->names);
	event_free(discovery->timer);
	g_free(discovery->holdup);
	g_free(discovery);
}

static void add_queries(GPtrArray *queries, const struct config *config)
{
	EACH_POOL(pool, config)
		EACH_OF(entry, pool->backends, pool->follows_dns ? pool->backend_count : 0)
			if (entry->query)
				g_ptr_array_add(queries, entry->query);
}

/* Those of its config, and of any that a migration is leaving. */
static GPtrArray *queries_of(const struct intent *intent)
{
	GPtrArray *queries = g_ptr_array_new();
	const struct config *last = nullptr;

	add_queries(queries, intent->config);
	EACH_MIGRATION(migration, intent) {
		if (migration->from != last)
			add_queries(queries, migration->from);
		last = migration->from;
	}
	return queries;
}

void discovery_follow(struct discovery *discovery, const struct intent *intent)
{
	g_autoptr(GPtrArray) queries = queries_of(intent);

	EACH_POINTER(const char, query, queries)
		follow_targets(follow(discovery, query, intent->answers), intent->answers);
	tick(-1, 0, discovery);
}

/* Adds the query's name, if it is followed, and then its targets. */
static void add_names(const struct discovery *discovery, const char *query, GPtrArray *names)
{
	struct dns_name *name = g_hash_table_lookup(discovery->names, query);

	if (!name)
		return;
	g_ptr_array_add(names, name);
	EACH_JSON(record, name->records)
		if (json_get_text(record, "target"))
			g_ptr_array_add(names,
					g_hash_table_lookup(discovery->names,
							    json_get_text(record, "target")));
}

static GPtrArray *names_of(const struct discovery *discovery, const struct intent *intent)
{
	g_autoptr(GPtrArray) queries = queries_of(intent);
	GPtrArray *names = g_ptr_array_new();

	EACH_POINTER(const char, query, queries)
		add_names(discovery, query, names);
	return names;
}

static gboolean is_unwanted(void *query, void *name, void *wanted)
{
	return !g_hash_table_contains(wanted, name);
}

void discovery_prune(struct discovery *discovery, const struct intent *intent)
{
	g_autoptr(GPtrArray) names = names_of(discovery, intent);
	g_autoptr(GHashTable) wanted = g_hash_table_new(nullptr, nullptr);

	EACH_POINTER(struct dns_name, name, names)
		g_hash_table_add(wanted, name);
	g_hash_table_foreach_remove(discovery->names, is_unwanted, wanted);
}

bool discovery_is_pending(struct discovery *discovery, const struct intent *intent)
{
	g_autoptr(GPtrArray) names = names_of(discovery, intent);

	EACH_POINTER(const struct dns_name, name, names)
		if (!name->records && !name->error)
			return true;
	return false;
}

bool discovery_take_news(struct discovery *discovery)
{
	bool had_news = discovery->has_news;

	discovery->has_news = false;
	return had_news;
}

json_t *discovery_answers(struct discovery *discovery, const struct intent *intent)
{
	g_autoptr(GPtrArray) names = names_of(discovery, intent);
	json_t *answers = names->len ? json_object() : nullptr;

	EACH_POINTER(const struct dns_name, name, names)
		if (name->records)
			json_object_set(answers, name->query, name->records);
	return answers;
}

char *discovery_trouble(const struct discovery *discovery, const struct backend *entry)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new();

	if (discovery && entry->query)
		add_names(discovery, entry->query, names);
	EACH_POINTER(const struct dns_name, name, names)
		if (name->error)
			return g_strdup_printf(
				"%s does not resolve (%s)%s", text_of(name), name->error,
				name->records ? ", so its last answer stays in use" : "");
	return nullptr;
}

bool discovery_check(const struct discovery *discovery, const struct config *config,
		     const struct config *before, GError **error)
{
	g_autoptr(GPtrArray) queries = g_ptr_array_new();
	g_autoptr(GPtrArray) old = g_ptr_array_new();

	add_queries(queries, config);
	if (before)
		add_queries(old, before);
	EACH_POINTER(const char, query, queries) {
		const struct dns_name *name = g_hash_table_lookup(discovery->names, query);

		if (!name->records &&
		    !g_ptr_array_find_with_equal_func(old, query, g_str_equal, nullptr))
			return fail_as(error, before ? FAILURE_NEEDS_FORCE : FAILURE_REFUSED,
				       "%s does not resolve (%s); fix that%s", text_of(name),
				       name->error ?: "no answer yet",
				       before ? ", or add it anyway with --force" : "");
	}
	return true;
}

void discovery_set_holdup(struct discovery *discovery, const char *why)
{
	g_free(discovery->holdup);
	discovery->holdup = g_strdup(why);
}

void discovery_problems(const struct discovery *discovery, const struct config *config,
			GPtrArray *problems)
{
	if (discovery->holdup)
		problem_add(problems, "dns_held_up",
			    "the last addresses stay in use until that is mended",
			    "new DNS answers cannot be applied: %s", discovery->holdup);
	EACH_POOL(pool, config) {
		EACH_OF(entry, pool->backends, pool->follows_dns ? pool->backend_count : 0) {
			g_autofree char *trouble = discovery_trouble(discovery, entry);

			if (trouble)
				problem_add(problems, "dns_failing",
					    "check the record, and the servers in /etc/resolv.conf",
					    "pool \"%s\": %s", pool->name, trouble);
		}
	}
}

/* Every lookup ends by itself, so this needs no deadline. */
bool discover_now(struct intent *intent, GError **error)
{
	struct event_base *base = event_base_new();

	if (!base)
		return fail(error, "cannot make an event loop: %m");

	struct discovery *discovery = discovery_new(base);

	g_clear_pointer(&intent->answers, json_decref);
	discovery_follow(discovery, intent);
	while (discovery_is_pending(discovery, intent))
		event_base_loop(base, EVLOOP_ONCE);
	intent->answers = discovery_answers(discovery, intent);

	bool resolved = discovery_check(discovery, intent->config, nullptr, error);

	discovery_free(discovery);
	event_base_free(base);
	return resolved;
}
