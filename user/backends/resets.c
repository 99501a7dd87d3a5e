#include "backends/resets.h"

#include <netinet/in.h>

#include "nat_entry.h"

/* When all are down and so all are used, only the connections from before the failure end. */
static bool has_failed(const struct backend_state *backend, const struct listener_state *listener)
{
	return backend && backend->down && backend->resets_when_down &&
	       (backend->owner->gc_pass <= backend->resets_in_pass ||
		packed_ring_share(listener->transition->packed, backend->id) == 0);
}

void resets_visit(struct backends *backends, struct nat_gc *nat, enum table_kind kind,
		  const struct table_walk *walk, const struct listener_state *listener)
{
	uint32_t flags = walk->entry.state.flags;

	if (walk->entry.flow.protocol != IPPROTO_TCP)
		return;

	bool fails = !entry_closed(flags) &&
		     has_failed(backends->by_id[walk->entry.state.backend], listener);

	/* XDP and `flows --kill` leave an entry marked as established, until both sides are reset.
	 */
	if (kind == TABLE_TRACKED && fails)
		table_kill(walk, kind);
	else if (kind == TABLE_NAT && (fails || (entry_reset(flags) && flags & ENTRY_ESTABLISHED)))
		nat_reset_flow(nat, walk);
}

bool resets_are_due(const struct backends *backends)
{
	EACH_BACKEND(backend, backends)
		if (backend->resets_in_pass > backends->gc_pass)
			return true;
	return false;
}
