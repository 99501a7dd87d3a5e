#include "backends/nat_gc.h"

#include <arpa/inet.h>
#include <bpf/libbpf.h>
#include <inttypes.h>

#include "backends/last_hops.h"
#include "backends/nat_resets.h"
#include "backends/udp_watch.h"
#include "base/log.h"
#include "base/problems.h"
#include "nat_entry.h"

enum { NEARLY_ALL_PERCENT = 80 };

/* Linux answers a connection's stray segments at most twice a second. */
#define REPEAT_PAUSE (TICKS(1) - 1)

/* The flows that cannot give way without harm. */
struct usage {
	uint64_t entries;
	/* Of the backend's port that has the greatest share of NAT's ports. */
	struct endpoint busiest;
	uint32_t ports, port_limit;
};

struct nat_gc {
	struct dataplane *dataplane;
	struct backends *backends;
	struct last_hops *last_hops;
	struct ring_buffer *notices;
	struct event *on_notice;
	uint32_t began, last_began; /* the ticks at which this pass and the last whole one did */
	uint32_t last_repeat;	    /* when the last pass that repeated resets began */
	struct usage last;

	/* Of the pass under way. */
	bool repeats, resetting;
	uint64_t held;
	GHashTable *ports; /* counts by port_key(), if any can be near its limit */
};

static struct entry reset_copy(const struct table_walk *walk)
{
	struct entry copy = walk->entry;

	copy.state = marked_as_reset(copy.state, tick_now());
	copy.state.flags &= ~ENTRY_ESTABLISHED; /* see resets_visit() */
	copy.state.flags &= ~ENTRY_BOTH_UNCONFIRMED;
	if (walk->entry.state.flags & ENTRY_ESTABLISHED)
		copy.state.flags |= ENTRY_BOTH_UNCONFIRMED;
	return copy;
}

void nat_reset_flow(struct nat_gc *gc, const struct table_walk *walk)
{
	struct entry copy = reset_copy(walk);

	if (copy.flow.protocol == IPPROTO_UDP) {
		copy.state = walk->entry.state;
		copy.state.deadline = 0;
	}
	if (table_set_state(walk, copy.state) && copy.flow.protocol == IPPROTO_TCP)
		nat_send_resets(gc->backends, &copy);
	gc->resetting = true;
}

/* Any packet can be lost, most easily in a burst of them, and a silent side would never find out.
 * The repeats end with the entry. */
static void repeat_resets(struct nat_gc *gc, const struct entry *entry)
{
	uint32_t flags = entry->state.flags;

	if (entry->flow.protocol != IPPROTO_TCP || !entry_reset(flags) ||
	    flags & ENTRY_ESTABLISHED || !(flags & ENTRY_BOTH_UNCONFIRMED))
		return;
	if (gc->repeats)
		nat_send_resets(gc->backends, entry);
	gc->resetting = true;
}

static void reset_if_moved(struct nat_gc *gc, const struct table_walk *walk,
			   const struct listener_state *listener)
{
	union entry_state state = walk->entry.state;
	size_t count;
	const uint32_t *owners = packed_ring_owners(listener->transition->packed, &count);
	uint32_t slot = ntohs(walk->entry.flow.destination_port) - listener->first_port;
	bool moved = slot < count && owners[slot] != state.backend && !entry_closed(state.flags);

	if (state.flags & ENTRY_ESTABLISHED && moved)
		nat_reset_flow(gc, walk);
}

/* An expired entry is ended and not revived, since its port may be another's by now. */
static void reset_expired(struct nat_gc *gc, const struct table_walk *walk)
{
	union entry_state ended = walk->entry.state;

	ended.deadline = 0;
	if (owes_resets(&walk->entry, walk->entry.state) && table_set_state(walk, ended))
		nat_send_resets(gc->backends, &walk->entry);
}

/* For a silent connection from before `flow_timeout` was unset, or from the last release. */
static void let_linger(const struct table_walk *walk, const struct listener_state *listener)
{
	union entry_state state = walk->entry.state;

	if (!owes_resets(&walk->entry, state) || state.flags & ENTRY_BACKEND_FIN ||
	    !(state.flags & ENTRY_PLAIN_TIMEOUT) || !listener->service ||
	    !service_lingers(listener->service, IPPROTO_TCP))
		return;
	state.flags &= ~ENTRY_PLAIN_TIMEOUT;
	state.deadline += IDLE_LIFE;
	table_set_state(walk, state);
}

/* Each port of each backend has all of NAT's ports to itself, for each protocol. */
static void *port_key(const struct root *root, const struct entry *entry)
{
	uint64_t backend = entry->state.backend;

	return GSIZE_TO_POINTER(backend << 32 | (uint32_t)entry->flow.protocol << 16 |
				ntohs(backend_port(&root->backends[backend], &entry->flow)));
}

static void count_held(struct nat_gc *gc, const struct entry *entry)
{
	gc->held++;
	if (!gc->ports || entry->source == CLIENT_AS_SOURCE)
		return;

	void *key = port_key(gc->dataplane->root, entry);

	g_hash_table_insert(gc->ports, key, (char *)g_hash_table_lookup(gc->ports, key) + 1);
}

bool nat_gc_visit(struct nat_gc *gc, const struct table_walk *walk,
		  const struct listener_state *listener)
{
	const struct entry *entry = &walk->entry;

	if (entry->state.deadline <= gc->began) {
		reset_expired(gc, walk);
		return false;
	}
	if (hold_of(entry, entry->state, gc->began) >= HOLD_IDLE)
		count_held(gc, entry);
	if (!listener)
		return true;
	last_hops_visit(gc->last_hops, walk);
	let_linger(walk, listener);
	repeat_resets(gc, entry);
	if (steer_modes[listener->steer].port_per_slot)
		reset_if_moved(gc, walk, listener);
	return true;
}

static bool is_nearly_all(uint64_t used, uint64_t limit)
{
	return limit && used * 100 >= limit * NEARLY_ALL_PERCENT;
}

void nat_gc_begin(struct nat_gc *gc)
{
	const struct root *root = gc->dataplane->root;

	gc->began = tick_now();
	gc->held = 0;
	gc->resetting = false;
	gc->repeats = gc->began - gc->last_repeat >= REPEAT_PAUSE;
	if (gc->repeats)
		gc->last_repeat = gc->began;
	g_clear_pointer(&gc->ports, g_hash_table_unref);
	if (root && is_nearly_all(gc->last.entries, root->nat.port_count))
		gc->ports = g_hash_table_new(nullptr, nullptr);
	last_hops_begin(gc->last_hops);
}

uint32_t nat_gc_since(const struct nat_gc *gc)
{
	return MAX(gc->last_began, DEADLINE_MOVED);
}

static void compare_port(void *key, void *count, void *argument)
{
	struct nat_gc *gc = argument;
	const struct nat *nat = &gc->dataplane->root->nat;
	const struct backend_state *backend = gc->backends->by_id[GPOINTER_TO_SIZE(key) >> 32];
	struct usage *usage = &gc->last;

	if (!backend)
		return;

	uint64_t ports = GPOINTER_TO_SIZE(count);
	uint64_t limit = (uint64_t)nat->port_count *
			 MAX(nat->source_count[address_is_ipv6(&backend->at.address)], 1);

	if (ports * usage->port_limit >= usage->ports * limit)
		*usage = (struct usage){ usage->entries,
					 { backend->at.address, (uint16_t)GPOINTER_TO_SIZE(key) },
					 ports,
					 limit };
}

void nat_gc_end(struct nat_gc *gc)
{
	gc->last_began = gc->began;
	gc->last = (struct usage){ gc->held };
	if (gc->ports)
		g_hash_table_foreach(gc->ports, compare_port, gc);
	last_hops_end(gc->last_hops);
}

bool nat_gc_is_resetting(const struct nat_gc *gc)
{
	return gc->resetting;
}

bool nat_gc_review(const struct nat_gc *gc)
{
	return last_hops_review(gc->last_hops);
}

void nat_gc_problems(const struct nat_gc *gc, GPtrArray *problems)
{
	const struct usage *usage = &gc->last;
	uint32_t limit = table_live(gc->dataplane, TABLE_NAT)->limit;

	if (is_nearly_all(usage->entries, limit))
		problem_add(problems, "nat_flows", "raise `nat: flows`",
			    "open flows have %" PRIu64 " of the NAT table's %u entries",
			    usage->entries, limit);
	if (limit && is_nearly_all(usage->ports, usage->port_limit))
		problem_add(problems, "nat_ports", "add addresses to `nat: sources`, or backends",
			    "open flows have %u of the %u NAT ports towards %s", usage->ports,
			    usage->port_limit, show_endpoint(&usage->busiest).text);
}

/* XDP has given an open connection's entry or port to another flow, or has seen a backend
 * refuse a UDP flow. */
static int take_notice(void *argument, void *data, size_t size)
{
	struct nat_gc *gc = argument;
	const struct entry *entry = data;
	struct backend_state *backend = gc->backends->by_id[entry->state.backend];

	if (entry->flow.protocol == IPPROTO_TCP)
		nat_send_resets(gc->backends, entry);
	else if (backend)
		backend_udp_refused(backend, ntohs(entry->flow.destination_port));
	return 0;
}

static void read_notices(evutil_socket_t fd, short what, void *argument)
{
	ring_buffer__consume(((struct nat_gc *)argument)->notices);
}

struct nat_gc *nat_gc_new(struct event_base *base, struct dataplane *dataplane,
			  struct backends *backends)
{
	struct nat_gc *gc = NEW(struct nat_gc, dataplane, backends, last_hops_new(backends));
	int map = dataplane->maps[MAP_NAT_NOTICES];

	gc->notices = dataplane->blank ? nullptr : ring_buffer__new(map, take_notice, gc, nullptr);
	gc->on_notice = event_new(base, map, EV_READ | EV_PERSIST, read_notices, gc);
	if (gc->notices)
		event_add(gc->on_notice, nullptr);
	else if (!dataplane->blank)
		log_warning("connections that give way under NAT will not be reset: %m");
	return gc;
}

void nat_gc_free(struct nat_gc *gc)
{
	event_free(gc->on_notice);
	ring_buffer__free(gc->notices);
	last_hops_free(gc->last_hops);
	g_clear_pointer(&gc->ports, g_hash_table_unref);
	g_free(gc);
}
