#include "publish/xdp.h"

#include "base/problems.h"
#include "dataplane/activity_map.h"
#include "dataplane/caches.h"
#include "dataplane/exits.h"
#include "dataplane/fragmenter.h"
#include "dataplane/resizer.h"
#include "publish/root_writer.h"

struct xdp_publisher {
	struct dataplane *dataplane;
	struct interfaces *interfaces;
	const struct backends *backends;
	struct store *store;
	struct exits *exits;
	struct resizer *resizer;
	struct fragmenter *fragmenter;
	bool restores; /* the prepared root has a NAT service */
};

struct xdp_publisher *xdp_publisher_new(struct event_base *base, struct dataplane *dataplane,
					struct interfaces *interfaces, struct backends *backends,
					GError **error)
{
	struct xdp_publisher *publisher = NEW(struct xdp_publisher, dataplane, interfaces, backends,
					      store_new(dataplane), exits_new(interfaces));

	if ((publisher->resizer =
		     resizer_new(base, dataplane, backends->changed, backends->user, error)) &&
	    (publisher->fragmenter = fragmenter_new(base, dataplane, backends->sender, error)))
		return publisher;
	xdp_publisher_free(publisher);
	return nullptr;
}

void xdp_publisher_free(struct xdp_publisher *publisher)
{
	if (!publisher)
		return;
	fragmenter_free(publisher->fragmenter);
	resizer_free(publisher->resizer);
	exits_free(publisher->exits);
	store_free(publisher->store);
	g_free(publisher);
}

uint32_t xdp_last_untracked(const struct dataplane *dataplane)
{
	return __atomic_load_n(&dataplane->shared->last_untracked, __ATOMIC_SEQ_CST);
}

static void set_settling_until(struct xdp_publisher *publisher, uint32_t tick)
{
	__atomic_store_n(&publisher->dataplane->shared->settling_until, tick, __ATOMIC_SEQ_CST);
}

/* A SYN that finds no room in the table goes to its arc's old owner, unremembered. If that arc were
 * settling just then, the connection would be lost. So the program is told to drop such SYNs before
 * we look whether there have been any. */
void xdp_begin(struct xdp_publisher *publisher, struct conditions *conditions)
{
	if (!publisher)
		return;
	conditions->last_untracked = xdp_last_untracked(publisher->dataplane);
	if (snapshot_is_due(publisher->backends->live, conditions))
		set_settling_until(publisher, conditions->now + TICKS(30));
	conditions->last_untracked = xdp_last_untracked(publisher->dataplane);
}

void xdp_end(struct xdp_publisher *publisher)
{
	if (!publisher)
		return;
	set_settling_until(publisher, 0);
}

/* The most flows that a table of that kind may hold; 0 if the snapshot needs none. */
static uint32_t flows_needed(const struct snapshot *snapshot, enum table_kind kind)
{
	const struct settings *settings = snapshot->config->settings;

	EACH_LISTENER(listener, snapshot) {
		bool translates = forward_modes[listener->forward].translates;

		if (kind == TABLE_NAT && translates)
			return settings->nat_flows;
		if (kind == TABLE_TRACKED && listener->transition->timeout)
			return settings->tracked_flows;
	}
	return 0;
}

/* Whether the live root is still the one that was converted from the last release's. */
static bool follows_release(const struct xdp_publisher *publisher)
{
	return publisher->dataplane->converted && publisher->dataplane->root &&
	       !publisher->backends->live->config;
}

bool xdp_attach(struct xdp_publisher *publisher, const struct config *config, GError **error)
{
	if (!publisher)
		return true;

	struct dataplane *dataplane = publisher->dataplane;

	/* A root from the last release says nothing of the tc path, which the new program needs
	 * from its first packet. No packet sees that root before then, so it is completed in place.
	 */
	if (follows_release(publisher) &&
	    !exits_prepare(publisher->exits, config, dataplane->live.memory, error))
		return false;
	return interfaces_attach(publisher->interfaces, config, error);
}

bool xdp_prepare(struct xdp_publisher *publisher, const struct snapshot *snapshot, GError **error)
{
	if (!publisher)
		return true;

	uint32_t nat_flows = flows_needed(snapshot, TABLE_NAT);
	struct root *root = dataplane_spare(publisher->dataplane, error);
	struct root_source source = { snapshot, publisher->backends };

	publisher->restores = nat_flows;
	return root &&
	       resizer_place(publisher->resizer, TABLE_TRACKED,
			     flows_needed(snapshot, TABLE_TRACKED), &root->tracked, error) &&
	       resizer_place(publisher->resizer, TABLE_NAT, nat_flows, &root->nat.table, error) &&
	       write_root(publisher->dataplane, publisher->store, &source, root, error) &&
	       activity_reserve(publisher->dataplane, root, follows_release(publisher), error) &&
	       exits_prepare(publisher->exits, snapshot->config, root, error) &&
	       (!publisher->restores || interfaces_restore(publisher->interfaces, true, error));
}

bool xdp_commit(struct xdp_publisher *publisher, GError **error)
{
	if (!publisher)
		return true;
	if (!dataplane_swap(publisher->dataplane, error))
		return false;
	if (!publisher->restores)
		interfaces_restore(publisher->interfaces, false, nullptr);
	return true;
}

bool xdp_find_lost(struct xdp_publisher *publisher)
{
	if (!publisher)
		return false;
	return interfaces_find_lost(publisher->interfaces) || exits_find_lost(publisher->exits);
}

bool xdp_watch(struct xdp_publisher *publisher)
{
	if (!publisher)
		return false;
	return exits_watch(publisher->exits) || xdp_find_lost(publisher);
}

void xdp_tidy(struct xdp_publisher *publisher)
{
	if (!publisher)
		return;
	store_collect(publisher->store);
	tables_collect(publisher->dataplane);
	caches_collect(publisher->dataplane);
	activity_collect(publisher->dataplane);
}

void xdp_problems(const struct xdp_publisher *publisher, GPtrArray *problems)
{
	if (!publisher)
		return;

	uint32_t last_untracked = xdp_last_untracked(publisher->dataplane);

	if (resizer_error(publisher->resizer))
		problem_add(problems, "cannot_resize", "give the controller more memory", "%s",
			    resizer_error(publisher->resizer));
	if (last_untracked && last_untracked + TICKS(10) > tick_now())
		problem_add(problems, "cannot_settle", "raise `tracked_flows`",
			    "the table of tracked flows is full, so changes cannot settle");
}
