#include "controller/flow_gc.h"

#include <arpa/inet.h>
#include <net/ethernet.h>

#include "controller/change/queue.h"
#include "dataplane/sender.h"
#include "health/packet.h"
#include "slot.h"

enum { SLICE_BUCKETS = 512, REST_MICROSECONDS = 1000000, SHORT_REST_MICROSECONDS = 100000 };

struct flow_gc {
	struct controller *controller;
	struct event *timer;
	bool running, again, awaited;
	enum table_kind kind;
	uint32_t bucket;
	int64_t spent; /* microseconds of work in this one */
	uint64_t count, counted[TABLE_KINDS];
};

static void wake_after(struct flow_gc *gc, int64_t microseconds)
{
	evtimer_add(gc->timer,
		    (&(struct timeval){ microseconds / 1000000, microseconds % 1000000 }));
}

static void begin(struct flow_gc *gc)
{
	struct controller *controller = gc->controller;
	g_autoptr(GPtrArray) transitions = snapshot_transitions(controller->snapshot);

	controller->backends.gc_pass++;
	snapshot_name_backends(controller->snapshot, &controller->backends);
	if (changes_snapshot(controller) != controller->snapshot)
		snapshot_name_backends(changes_snapshot(controller), &controller->backends);
	for (guint i = 0; i < transitions->len; i++)
		transition_begin_gc(transitions->pdata[i]);
	*gc = (struct flow_gc){ controller, gc->timer, .running = true, .count = gc->count };
}

/* The client gets a reset with the number that it last acknowledged. The backend gets a stray
 * segment: it answers that, and XDP answers with a reset that has the right number. */
static void reset_silent(struct controller *controller, const struct entry *entry,
			 const struct backend_state *backend)
{
	const struct root *root = controller->dataplane->root;
	const struct interface *interface = &root->interfaces[entry->interface % INTERFACE_SLOTS];
	struct endpoint client = { entry->flow.source, ntohs(entry->flow.source_port) };
	struct endpoint vip = { entry->flow.destination, ntohs(entry->flow.destination_port) };
	struct segment stray = { { root->nat.sources[entry->source], ntohs(entry->port) },
				 { backend->at.address,
				   backend->at.port ? backend->at.port : vip.port },
				 IPPROTO_TCP,
				 TH_SYN };
	uint16_t type = htons(entry->flow.ipv6 ? ETHERTYPE_IPV6 : ETHERTYPE_IP);
	const uint16_t tagged[] = { htons(ETHERTYPE_VLAN), entry->last_hop.vlan, type };
	size_t header = 2 * ETH_ALEN + (entry->last_hop.vlan ? sizeof(tagged) : sizeof(type));
	uint8_t frame[2 * ETH_ALEN + sizeof(tagged) + PACKET_BYTES];

	memcpy(frame, entry->last_hop.mac, ETH_ALEN);
	memcpy(frame + ETH_ALEN, interface->mac, ETH_ALEN);
	memcpy(frame + 2 * ETH_ALEN, entry->last_hop.vlan ? tagged : &type, header - 2 * ETH_ALEN);
	sender_send_frame(controller->sender, interface->ifindex, frame,
			  header + packet_build(&(struct segment){ vip, client, IPPROTO_TCP, TH_RST,
								   entry->ack },
						frame + header),
			  NULL);
	if (backend->hop && backend->hop->state == HOP_READY)
		prober_send(controller->prober, backend->hop->vrf, frame,
			    packet_build(&stray, frame), NULL);
}

/* XDP resets only a side that sends, so its entries stay established until we have done both. */
static void reset_if_moved(struct controller *controller, const struct table_walk *walk,
			   const struct listener_state *listener)
{
	union entry_state state = walk->entry.state;
	const struct backend_state *backend = controller->backends.by_id[state.backend];
	size_t count;
	const uint32_t *owners = packed_ring_owners(listener->transition->packed, &count);
	uint32_t slot = ntohs(walk->entry.flow.destination_port) - listener->slot_zero;
	bool moved = slot < count && owners[slot] != state.backend && !entry_closed(state.flags);

	if (!backend || !(state.flags & ENTRY_ESTABLISHED) || !(moved || entry_reset(state.flags)))
		return;
	state.flags = ENTRY_WEAK | ENTRY_BOTH_RSTS;
	state.deadline = walk->now + TICKS(10);
	if (table_set_state(walk, state))
		reset_silent(controller, &walk->entry, backend);
}

static bool is_needed(const struct listener_state *listener, const struct entry *entry)
{
	return listener && listener->forward != FORWARD_NAT &&
	       transition_keeps_entry(listener->transition,
				      flow_position(&entry->flow, entry->flow.ipv6,
						    listener->steer == STEER_CLIENT),
				      entry->state.backend);
}

static const struct listener_state *listener_of(const struct controller *controller,
						const struct entry *entry)
{
	return snapshot_find(controller->snapshot, &entry->flow.destination, entry->flow.protocol,
			     ntohs(entry->flow.destination_port));
}

static void visit(struct flow_gc *gc, const struct table_walk *walk)
{
	struct controller *controller = gc->controller;
	const struct entry *entry = &walk->entry;
	struct backend_state *backend = controller->backends.by_id[entry->state.backend];
	const struct listener_state *listener = listener_of(controller, entry);

	if (gc->kind == TABLE_TRACKED && !is_needed(listener, entry)) {
		union entry_state ended = entry->state;

		ended.deadline = 0;
		if (table_set_state(walk, ended))
			return;
		if (listener)
			listener->transition->in_gc =
				false; /* a packet got there first, so the arc still holds it */
	}
	if (gc->kind == TABLE_NAT && listener && listener->steer == STEER_SLOT)
		reset_if_moved(controller, walk, listener);
	gc->counted[gc->kind]++;
	if (backend) {
		backend->named_in = controller->backends.gc_pass;
		backend->flows_counted += listener && entry_is_open(entry, gc->kind, walk->now);
	}
}

static void end(struct flow_gc *gc)
{
	struct controller *controller = gc->controller;
	g_autoptr(GPtrArray) transitions = snapshot_transitions(controller->snapshot);

	for (guint i = 0; i < transitions->len; i++)
		transition_end_gc(transitions->pdata[i]);
	EACH_BACKEND(backend, &controller->backends) {
		backend->flows = backend->flows_counted;
		backend->flows_counted = 0;
	}
	if (backends_reap(&controller->backends))
		controller_refresh_soon(controller);
	memcpy(controller->entries, gc->counted, sizeof(gc->counted));
	gc->count++;
	gc->running = false;

	/* Sweeping a large table takes at most a twentieth of a CPU, or a fifth if somebody waits.
	 */
	wake_after(gc, gc->again     ? 0
		       : gc->awaited ? MAX(SHORT_REST_MICROSECONDS, 4 * gc->spent)
				     : MAX(REST_MICROSECONDS, 20 * gc->spent));
}

static void slice(evutil_socket_t fd, short what, void *argument)
{
	struct flow_gc *gc = argument;
	int64_t began = g_get_monotonic_time();

	if (!gc->running)
		begin(gc);

	const struct flow_table *table = &gc->controller->tables[gc->kind];

	for (struct table_walk walk = { table, gc->bucket, gc->bucket + SLICE_BUCKETS, tick_now() };
	     table_next(&walk);)
		visit(gc, &walk);
	gc->bucket += SLICE_BUCKETS;
	if (gc->bucket >= table_buckets(table)) {
		gc->bucket = 0;
		gc->kind++;
	}
	gc->spent += g_get_monotonic_time() - began;
	if (gc->kind == TABLE_KINDS)
		end(gc);
	else
		wake_after(gc, 0);
}

struct flow_gc *flow_gc_new(struct controller *controller)
{
	struct flow_gc *gc = g_new0(struct flow_gc, 1);

	gc->controller = controller;
	gc->timer = evtimer_new(controller->base, slice, gc);
	return gc;
}

void flow_gc_free(struct flow_gc *gc)
{
	if (gc)
		event_free(gc->timer);
	g_free(gc);
}

void flow_gc_now(struct flow_gc *gc)
{
	gc->again = true;
	wake_after(gc, 0);
}

void flow_gc_restart(struct flow_gc *gc)
{
	if (!gc->running)
		return;
	EACH_BACKEND(backend, &gc->controller->backends)
		backend->flows_counted = 0;
	gc->running = false;
}

void flow_gc_soon(struct flow_gc *gc)
{
	if (!gc->awaited && !gc->running)
		wake_after(gc, MAX(SHORT_REST_MICROSECONDS, 4 * gc->spent));
	gc->awaited = true;
}

uint64_t flow_gc_count(const struct flow_gc *gc)
{
	return gc->count;
}

void count_flows(struct controller *controller)
{
	for (enum table_kind kind = 0; kind < TABLE_KINDS; kind++) {
		for (struct table_walk walk = { &controller->tables[kind], 0, UINT32_MAX,
						tick_now() };
		     table_next(&walk);) {
			struct backend_state *backend =
				controller->backends.by_id[walk.entry.state.backend];

			controller->entries[kind]++;
			if (backend)
				backend->flows += listener_of(controller, &walk.entry) &&
						  entry_is_open(&walk.entry, kind, walk.now);
		}
	}
}
