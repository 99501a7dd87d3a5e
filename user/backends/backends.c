#include "backends/backends.h"

#include <arpa/inet.h>

#include "base/log.h"
#include "health/plan.h"

/* Each step of a slow start is a change of the ring. */
enum { WARMING_STEPS = 16 };

/* Of the pool it takes the high half, which backends_complete_pools() leaves alone. */
static guint backend_hash(gconstpointer backend)
{
	return endpoint_hash(&((const struct backend_state *)backend)->at) ^
	       ((const struct backend_state *)backend)->pool >> 32;
}

static gboolean backend_same(gconstpointer left, gconstpointer right)
{
	const struct backend_state *a = left, *b = right;

	return a->pool == b->pool && endpoint_same(&a->at, &b->at);
}

static void remove_backend(struct backends *backends, struct backend_state *backend)
{
	backend_set_plan(backend, nullptr);
	check_stop(backend->udp_check);
	network_release(backends->network, backend->hop);
	network_release(backends->network, backend->other_hop);
	g_hash_table_remove(backends->by_address, backend);
	backends->by_id[backend->id] = nullptr;
	while (backends->limit > 1 && !backends->by_id[backends->limit - 1])
		backends->limit--;
	if (backend->pool_name)
		g_ref_string_release((char *)backend->pool_name);
	g_free(backend);
}

void backends_clear(struct backends *backends)
{
	while (backends->limit > 1)
		remove_backend(backends, backends->by_id[backends->limit - 1]);
	g_hash_table_unref(backends->by_address);
	g_free(backends->by_id);
}

struct backend_state *backends_next(const struct backends *backends, uint32_t after)
{
	for (uint32_t id = after + 1; id < backends->limit; id++)
		if (backends->by_id[id])
			return backends->by_id[id];
	return nullptr;
}

struct backend_state *backends_find(const struct backends *backends, const char *pool,
				    const struct endpoint *at)
{
	struct backend_state key;

	key.pool = name_hash(pool);
	key.at = *at;
	return g_hash_table_lookup(backends->by_address, &key);
}

static void start_warming(struct backend_state *backend, uint8_t step, int64_t now)
{
	backend->warming_step = backend->first_step = step;
	backend->warming_since = now;
}

static struct backend_state *add_backend(struct backends *backends, uint32_t id,
					 const struct backend_entry *entry)
{
	struct backend_state *backend = NEW(struct backend_state, entry->pool, entry->at, id,
					    backends, .named_in = backends->gc_pass);

	backends->by_id[id] = backend;
	backends->limit = MAX(backends->limit, id + 1);
	g_hash_table_add(backends->by_address, backend);
	return backend;
}

static void adopt_from_file(struct backend_state *backend, uint8_t effective_weight, int64_t now)
{
	backend->from_file = true;
	backend->verdict = backend->down ? VERDICT_DOWN : VERDICT_UP;
	start_warming(backend,
		      howmany(effective_weight * WARMING_STEPS, WEIGHT_FULL) % WARMING_STEPS, now);
}

void backends_init(struct backends *backends, const struct interfaces *interfaces,
		   const struct snapshot *live)
{
	int64_t now = g_get_monotonic_time();

	*backends = (struct backends){ interfaces->network,
				       interfaces,
				       .live = live,
				       .by_address = g_hash_table_new(backend_hash, backend_same),
				       .by_id = g_new0(struct backend_state *, BACKEND_SLOTS),
				       .limit = 1 };
	for (uint32_t id = 1; id < live->backends->len; id++) {
		const struct backend_entry *entry = backend_list_at(live->backends, id);

		if (!entry->used)
			continue;

		struct backend_state *backend = add_backend(backends, id, entry);

		backend->judged = backend->adopted = true;
		backend->down = entry->down;
		if (entry->from_file) {
			adopt_from_file(backend, entry->effective_weight, now);
			continue;
		}

		uint32_t flags = interfaces->dataplane->root->backends[id].flags;

		backend->udp_closed = flags & BACKEND_UDP_CLOSED;
		backend->verdict = flags & BACKEND_PENDING	 ? VERDICT_PENDING
				   : flags & BACKEND_FAILS_CHECK ? VERDICT_DOWN
								 : VERDICT_UP;
		start_warming(backend, flags >> BACKEND_WARMING_SHIFT & BACKEND_WARMING_MASK, now);
	}
}

static void index_by_high_half(GHashTable *pools, const struct config *config)
{
	EACH_POOL(pool, config)
		g_hash_table_insert(pools, GSIZE_TO_POINTER(name_hash(pool->name) >> 32 << 32),
				    pool->name);
}

void backends_complete_pools(struct backends *backends, const struct intent *saved)
{
	g_autoptr(GHashTable) pools = g_hash_table_new(nullptr, nullptr);

	EACH_MIGRATION(migration, saved)
		index_by_high_half(pools, migration->from);
	if (saved->config)
		index_by_high_half(pools, saved->config);
	EACH_BACKEND(backend, backends) {
		const char *name = g_hash_table_lookup(pools, GSIZE_TO_POINTER(backend->pool));

		if (name)
			backend->pool = name_hash(name);
	}
}

void backends_admit(struct backends *backends, const struct snapshot *snapshot)
{
	EACH_BASE_RING(base_ring, snapshot) {
		if (snapshot_has_base_ring(backends->live, base_ring))
			continue;
		for (const uint32_t *id = base_ring->ids; id < base_ring->ids + base_ring->count;
		     id++) {
			struct backend_state *backend = backends->by_id[*id];

			if (!backend) {
				backend = add_backend(backends, *id,
						      backend_list_at(snapshot->backends, *id));
				backend->provisional = true;
			}
			if (!backend->pool_name)
				backend->pool_name = g_ref_string_new_intern(base_ring->pool->name);
			backend->named_in = backends->gc_pass;
		}
	}
}

void backends_discard_provisional(struct backends *backends)
{
	bool any = false;

	for (uint32_t id = 1; id < backends->limit; id++) {
		if (backends->by_id[id] && backends->by_id[id]->provisional) {
			remove_backend(backends, backends->by_id[id]);
			any = true;
		}
	}
	if (any)
		backends->changed(backends->user);
}

GHashTable *backends_drained(const struct backends *backends, const struct intent *intent)
{
	GHashTable *drained = g_hash_table_new(nullptr, nullptr);

	EACH_DRAIN(drain, intent) {
		struct backend_state *backend = backends_find(backends, drain->pool, &drain->at);

		if (backend)
			g_hash_table_add(drained, backend);
	}
	return drained;
}

static void keep(uint32_t id, void *argument)
{
	const struct backends *backends = argument;

	if (backends->by_id[id])
		backends->by_id[id]->named_in = backends->gc_pass;
}

void backends_keep(struct backends *backends, const struct snapshot *snapshot)
{
	snapshot_each_named(snapshot, keep, backends);
}

uint32_t backends_reap(struct backends *backends)
{
	uint32_t count = 0;

	for (uint32_t id = 1; id < backends->limit; id++) {
		struct backend_state *backend = backends->by_id[id];

		if (backend && backend->named_in != backends->gc_pass) {
			remove_backend(backends, backend);
			count++;
		}
	}
	return count;
}

void backend_start_check(struct backend_state *backend)
{
	if (backend->plan && !backend->check && backend->hop &&
	    backend->hop->state != HOP_RESOLVING)
		backend->check = check_start(backend->owner->prober, backend->plan, &backend->at,
					     backend->verdict, backend);
}

void backend_set_plan(struct backend_state *backend, const struct probe_plan *plan)
{
	const struct probe_plan *old = backend->plan;

	if (plan == old)
		return;
	/* A backend that gets its first check while it has traffic counts as up until that check
	 * fails. */
	if (!old && backend->configured && backend->judged && !backend->down)
		backend->verdict = VERDICT_UP;
	backend->plan = plan ? probe_plan_ref(plan) : nullptr;
	if (backend->check && plan)
		check_set_plan(backend->check, plan);
	if (backend->check && !plan)
		check_stop(g_steal_pointer(&backend->check));
	if (old)
		probe_plan_unref(old);
	backend_start_check(backend);
}

enum verdict backend_verdict(const struct backend_state *backend)
{
	return backend->check ? check_report(backend->check)->verdict : backend->verdict;
}

static bool is_reachable(const struct hop *hop)
{
	return hop->state == HOP_READY || hop->state == HOP_LOCAL || hop->state == HOP_UNNEEDED;
}

bool backend_is_pending(const struct backend_state *backend)
{
	return backend->hop && (backend->hop->state == HOP_RESOLVING ||
				(backend->plan && backend_verdict(backend) == VERDICT_PENDING));
}

static bool backend_is_down(const struct backend_state *backend)
{
	if (!backend->hop)
		return backend->down;
	return !is_reachable(backend->hop) || backend->failed ||
	       (backend->plan && backend_verdict(backend) != VERDICT_UP);
}

static bool backend_is_dead(const struct backend_state *backend)
{
	return backend->hop && (backend->hop->state == HOP_NO_ANSWER ||
				(backend->check && check_report(backend->check)->silent));
}

char *backend_trouble(const struct backend_state *backend)
{
	if (backend->hop && !is_reachable(backend->hop))
		return network_explain(backend->owner->network, backend->hop);
	if (backend->failed)
		return g_strdup("its cluster agrees that it has failed");
	if (backend->udp_closed && !backend->down)
		return g_strdup("its UDP port is closed, so it gets no UDP while another is open");
	if (backend->check && check_report(backend->check)->error[0])
		return g_strdup(check_report(backend->check)->error);
	return nullptr;
}

static uint8_t backend_effective_weight(const struct backend_state *backend)
{
	if (backend->down)
		return 0;
	return backend->warming_step ? backend->warming_step * WEIGHT_FULL / WARMING_STEPS
				     : WEIGHT_FULL;
}

GArray *backends_list(const struct backends *backends)
{
	GArray *list = backend_list_new(backends->limit);

	EACH_BACKEND(backend, backends)
		g_array_index(list, struct backend_entry, backend->id) = (struct backend_entry){
			backend->at,
			backend->pool,
			backend_effective_weight(backend),
			.used = true,
			.configured = backend->configured,
			.down = backend->down,
			.udp_closed = backend->udp_closed,
			.dead = backend_is_dead(backend),
		};
	return list;
}

static void advance_warming(struct backend_state *backend, int64_t now)
{
	int64_t step = WARMING_STEPS, elapsed = (now - backend->warming_since) / 1000;

	if (backend->warming_step && backend->slow_start)
		step = backend->first_step + elapsed * (WARMING_STEPS - 1) / backend->slow_start;
	backend->warming_step = step < WARMING_STEPS ? step : 0;
}

static void log_change(const struct backend_state *backend)
{
	const char *pool = backend->pool_name ? backend->pool_name : "(removed)";
	g_autofree char *trouble = backend->down ? backend_trouble(backend) : nullptr;

	if (trouble)
		log_warning("pool \"%s\": backend %s is down: %s", pool,
			    show_endpoint(&backend->at).text, trouble);
	else if (!backend->down)
		log_info("pool \"%s\": backend %s is up", pool, show_endpoint(&backend->at).text);
}

static void judge_udp_port(struct backend_state *backend)
{
	bool closed = check_report(backend->udp_check)->verdict == VERDICT_DOWN;

	if (closed != backend->udp_closed)
		log_warning("pool \"%s\": backend %s: its UDP port is %s",
			    backend->pool_name ?: "(removed)", show_endpoint(&backend->at).text,
			    closed ? "closed" : "open again");
	backend->udp_closed = closed;
}

bool backends_judge(struct backends *backends)
{
	int64_t now = g_get_monotonic_time();
	bool warming = false;

	EACH_BACKEND(backend, backends) {
		bool pending = backend_is_pending(backend), was_down = backend->down;

		/* A backend that the last controller had up stays up while its next hop is looked
		 * up again. */
		if (backend->hop &&
		    !(pending && backend->verdict == VERDICT_UP && backend->adopted))
			backend->down = backend_is_down(backend);
		if (!was_down && backend->down && backend->resets_when_down)
			backend->resets_in_pass = backends->gc_pass + 1;
		if (was_down && !backend->down && backend->judged)
			start_warming(backend, 1, now);
		if (!pending && backend->hop &&
		    (backend->judged ? was_down != backend->down : backend->down))
			log_change(backend);
		backend->judged |= !pending && backend->hop;
		backend->adopted &= pending || !backend->hop;
		if (backend->udp_check)
			judge_udp_port(backend);
		advance_warming(backend, now);
		warming |= backend->warming_step != 0;
	}
	return warming;
}
