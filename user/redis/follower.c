#include "redis/follower.h"

#include "redis/locator.h"
#include "redis/seed.h"

/* Milliseconds. */
enum { TICK = 100, FAST_TICK = 10, FETCH_TIMEOUT = 10000 };
/* Nodes asked in turn at each tick, besides those in doubt. */
enum { ASKED_PER_TICK = 2, ASKED_PER_POKE = 8 };

struct follower {
	void (*changed)(struct topology *topology, void *context);
	void *context;
	GPtrArray *seeds;
	struct locator locator;
	struct event *tick, *publish;
	int64_t ticked_at;
	uint32_t turn;
	bool poked;
	bool searching;	 /* a seed's or a member's address is not known yet */
	bool unresolved; /* the search has ended, and no member has an address */
	char *error;
	enum loss loss; /* of that error */
};

static int64_t now_ms(void)
{
	return g_get_monotonic_time() / 1000;
}

/* An error reply says more than a timeout, so a timeout does not replace it. */
static void note_error(struct follower *follower, enum loss loss, char *message)
{
	if (loss != LOSS_SILENCE || follower->loss == LOSS_SILENCE) {
		g_free(follower->error);
		follower->error = g_steal_pointer(&message);
		follower->loss = loss;
	}
	g_free(message);
}

static void on_lost(const struct contact *contact, enum loss loss, const char *reason,
		    void *follower)
{
	note_error(follower, loss,
		   g_strdup_printf("cannot read the Redis Cluster at %s: %s",
				   show_endpoint(&contact->at).text, reason));
}

static const char *on_view(const struct contact *contact, const char *view, void *data,
			   GError **error)
{
	struct follower *follower = data;
	struct census *census = follower->locator.census;
	const struct member *sender = census_add_view(census, view, &contact->at.address,
						      contact->endpoint_type, now_ms(), error);

	if (!sender)
		return nullptr;
	follower->loss = LOSS_SILENCE;
	if (census->changed)
		event_active(follower->publish, 0, 0);
	return sender->node.id;
}

/* Locates every member and asks `quota` of them, in turn. Returns whether any answers. */
static bool visit_members(struct follower *follower, uint32_t quota)
{
	const GPtrArray *members = follower->locator.census->members;
	bool answering = false, located = false;

	follower->searching = false;
	for (guint i = 0; i < members->len; i++) {
		struct member *member = members->pdata[(follower->turn + i) % members->len];
		bool ask = quota && (i < quota || member->doubted);
		g_autoptr(GError) error = nullptr;

		follower->searching |= !locate(&follower->locator, member, ask, &error);
		if (error)
			note_error(follower, LOSS_SILENCE, g_strdup(error->message));
		member->doubted &= !ask;
		answering |= member->answering;
		located |= node_has_address(&member->node);
	}
	follower->turn += quota;
	follower->unresolved = members->len && !located && !follower->searching;
	return answering;
}

static void ask_seeds(struct follower *follower)
{
	EACH_POINTER(const struct seed, seed, follower->seeds) {
		g_autoptr(GError) error = nullptr;

		follower->searching |= !locate_seed(&follower->locator, seed, &error);
		if (error)
			note_error(follower, LOSS_SILENCE, g_strdup(error->message));
	}
}

static void tick_in(struct follower *follower, int64_t milliseconds)
{
	evtimer_add(follower->tick, &(struct timeval){ .tv_usec = MAX(milliseconds, 0) * 1000 });
}

static void on_tick(evutil_socket_t fd, short events, void *data)
{
	struct follower *follower = data;

	if (!visit_members(follower, follower->poked ? ASKED_PER_POKE : ASKED_PER_TICK))
		ask_seeds(follower);
	contacts_review(follower->locator.contacts);
	resolver_prune(follower->locator.resolver);
	if (follower->locator.census->changed)
		event_active(follower->publish, 0, 0);
	follower->poked = false;
	follower->ticked_at = now_ms();
	tick_in(follower, follower->searching ? FAST_TICK : TICK);
}

static void on_publish(evutil_socket_t fd, short events, void *data)
{
	struct follower *follower = data;
	struct census *census = follower->locator.census;

	visit_members(follower, 0);
	/* Only the first topology waits for every address. A later one may be an urgent failover.
	 */
	if (!census->topology && (follower->searching || follower->unresolved))
		return;
	if (!census_settle(census))
		return;

	g_autoptr(Topology) topology = topology_ref(census->topology);

	follower_poke(follower);
	if (follower->changed)
		follower->changed(topology, follower->context);
}

static GPtrArray *parse_seeds(char **texts, GError **error)
{
	g_autoptr(GPtrArray) seeds = g_ptr_array_new_with_free_func(seed_free);

	for (; *texts; texts++) {
		struct seed *seed = seed_new(*texts, error);

		if (!seed)
			return nullptr;
		g_ptr_array_add(seeds, seed);
	}
	return g_steal_pointer(&seeds);
}

struct follower *follower_new(struct event_base *base, const struct follower_options *options,
			      GError **error)
{
	g_autoptr(GBytes) auth = credentials_command(&options->credentials, error);
	GPtrArray *seeds = auth ? parse_seeds(options->seeds, error) : nullptr;

	if (!seeds)
		return nullptr;

	struct follower *follower = g_new(struct follower, 1);
	const struct contacts settings = { base, options->credentials, on_view, on_lost, follower };

	*follower = (struct follower){
		.changed = options->changed,
		.context = options->context,
		.seeds = seeds,
		.locator = { census_new(options->saved, now_ms()), contacts_new(&settings),
			     resolver_new(), .uses_hostnames = true },
		.tick = evtimer_new(base, on_tick, follower),
		.publish = evtimer_new(base, on_publish, follower),
	};
	tick_in(follower, 0);
	return follower;
}

void follower_free(struct follower *follower)
{
	if (!follower)
		return;
	contacts_free(follower->locator.contacts);
	resolver_free(follower->locator.resolver);
	census_free(follower->locator.census);
	g_ptr_array_unref(follower->seeds);
	event_free(follower->tick);
	event_free(follower->publish);
	g_free(follower->error);
	g_free(follower);
}

void follower_use_hostnames(struct follower *follower, bool use)
{
	follower->locator.uses_hostnames = use;
}

struct topology *follower_topology(const struct follower *follower)
{
	return follower->locator.census->topology;
}

const char *follower_error(const struct follower *follower)
{
	return contacts_any(follower->locator.contacts, REACH_ANSWERING) && !follower->unresolved
		       ? nullptr
		       : follower->error;
}

bool follower_refused(const struct follower *follower)
{
	return follower_error(follower) && follower->loss == LOSS_REFUSAL;
}

void follower_poke(struct follower *follower)
{
	if (!follower->poked)
		tick_in(follower, follower->ticked_at + FAST_TICK - now_ms());
	follower->poked = true;
}

static bool has_asked_everyone(const struct follower *follower)
{
	return !follower->searching && !contacts_any(follower->locator.contacts, REACH_UNTRIED);
}

struct topology *topology_fetch(char **seeds, const struct credentials *credentials, GError **error)
{
	const struct follower_options options = { .seeds = seeds, .credentials = *credentials };
	struct event_base *base = event_base_new();
	struct follower *follower = follower_new(base, &options, error);
	int64_t deadline = now_ms() + FETCH_TIMEOUT;
	struct topology *topology = nullptr;

	if (follower) {
		do
			event_base_loop(base, EVLOOP_ONCE);
		while (!has_asked_everyone(follower) && now_ms() < deadline);
		if (follower_topology(follower))
			topology = topology_ref(follower_topology(follower));
		else
			fail(error, "%s", follower->error ? follower->error : "no seed answered");
	}
	follower_free(follower);
	event_base_free(base);
	return topology;
}
