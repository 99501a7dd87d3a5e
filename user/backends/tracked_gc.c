#include "backends/tracked_gc.h"

#include <netinet/in.h>

#include "dataplane/activity_map.h"
#include "nat_entry.h"

static GHashTable *index_selections(const struct snapshot *snapshot)
{
	GHashTable *selections =
		g_hash_table_new_full(nullptr, nullptr, nullptr, (GDestroyNotify)g_ptr_array_unref);

	EACH_LISTENER(listener, snapshot) {
		if (!steer_modes[listener->steer].keeps_clients || !listener->service)
			continue;

		void *key = GSIZE_TO_POINTER(service_selection(listener->service));
		GPtrArray *transitions = g_hash_table_lookup(selections, key);

		if (!transitions)
			g_hash_table_insert(selections, key, transitions = g_ptr_array_new());
		if (!g_ptr_array_find(transitions, listener->transition, nullptr))
			g_ptr_array_add(transitions, listener->transition);
	}
	return selections;
}

void tracked_gc_pause(struct tracked_gc *gc)
{
	g_clear_pointer(&gc->selections, g_hash_table_unref);
}

/* Ends the entry, unless one of the transitions that consult it needs it. Returns whether it lives
 * on. */
static bool keep_or_end(const struct tracked_gc *gc, const struct table_walk *walk,
			struct ring_transition *const *transitions, guint count, bool by_client)
{
	const struct entry *entry = &walk->entry;
	uint32_t position = flow_position(&entry->flow, entry->flow.ipv6, by_client);
	union entry_state ended = entry->state;
	uint32_t backend =
		entry_reset(ended.flags) ? NO_BACKEND : ended.backend; /* if it was killed */
	bool needed = false;

	for (guint i = 0; i < count; i++)
		needed |=
			transition_keeps_entry(transitions[i], position, backend) ||
			(entry->seen.syn_backend &&
			 transition_keeps_entry(transitions[i], position, entry->seen.syn_backend));
	if (needed)
		return true;

	/* A stamp takes its place, in case the arc moves again before its next packet. */
	if (count && is_client_key(&entry->flow))
		activity_note(gc->dataplane, client_cell(position), walk->now);
	else if (count && entry->flow.protocol == IPPROTO_UDP)
		activity_note(gc->dataplane, flow_cell(position, &entry->flow), walk->now);
	ended.deadline = 0;
	if (table_set_state(walk, ended))
		return false;

	/* A packet got there first, so the arc still holds it. */
	for (guint i = 0; i < count; i++)
		transitions[i]->in_gc = false;
	return true;
}

static bool keeps_client(struct tracked_gc *gc, const struct table_walk *walk)
{
	if (!gc->selections)
		gc->selections = index_selections(gc->backends->live);

	const GPtrArray *transitions = g_hash_table_lookup(
		gc->selections, GSIZE_TO_POINTER(selection_of_key(&walk->entry.flow)));

	return keep_or_end(gc, walk, transitions ? (void *)transitions->pdata : nullptr,
			   transitions ? transitions->len : 0, true);
}

static bool keeps_flow(const struct tracked_gc *gc, const struct table_walk *walk,
		       const struct listener_state *listener)
{
	if (!listener || forward_modes[listener->forward].translates)
		return keep_or_end(gc, walk, nullptr, 0, false);
	return keep_or_end(gc, walk, &listener->transition, 1,
			   steer_modes[listener->steer].keeps_clients);
}

bool tracked_gc_keeps(struct tracked_gc *gc, const struct table_walk *walk,
		      const struct listener_state *listener)
{
	const struct entry *entry = &walk->entry;
	struct backend_state *tried = gc->backends->by_id[entry->seen.syn_backend % BACKEND_SLOTS];
	uint32_t flags = entry->state.flags;

	if (!(is_client_key(&entry->flow) ? keeps_client(gc, walk)
					  : keeps_flow(gc, walk, listener)))
		return false;
	if (tried)
		tried->named_in = gc->backends->gc_pass;
	gc->in_use += !(flags & ENTRY_WEAK) ||
		      (entry->yields_at > walk->now && entry->flow.protocol != IPPROTO_UDP &&
		       !(flags & (ENTRY_CLIENT_FIN | ENTRY_CLIENT_RST)));
	return true;
}
