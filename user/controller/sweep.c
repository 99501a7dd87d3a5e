#include "controller/sweep.h"

#include <arpa/inet.h>
#include <net/ethernet.h>

#include "controller/changes.h"
#include "dataplane/sender.h"
#include "health/packet.h"
#include "slot.h"

enum { SLICE_BUCKETS = 512, REST_MICROSECONDS = 1000000, SHORT_REST_MICROSECONDS = 100000 };

struct sweep {
	struct controller *controller;
	struct event *timer;
	bool running, again, awaited;
	enum table_kind kind;
	uint32_t bucket;
	int64_t spent; /* microseconds of work in this one */
	uint64_t count, counted[TABLE_KINDS];
};

static void wake_after(struct sweep *sweep, int64_t microseconds)
{
	evtimer_add(sweep->timer,
		    (&(struct timeval){ microseconds / 1000000, microseconds % 1000000 }));
}

static void begin(struct sweep *sweep)
{
	struct controller *controller = sweep->controller;
	g_autoptr(GPtrArray) tracks = steering_tracks(controller->steering);

	controller->servers.sweep++;
	steering_name_servers(controller->steering, &controller->servers);
	if (changes_steering(controller) != controller->steering)
		steering_name_servers(changes_steering(controller), &controller->servers);
	for (guint i = 0; i < tracks->len; i++)
		track_begin_sweep(tracks->pdata[i]);
	*sweep = (struct sweep){ controller, sweep->timer, .running = true, .count = sweep->count };
}

/* The client gets a reset with the number that it last acknowledged. The backend gets a stray
 * segment: it answers that, and XDP answers with a reset that has the right number. */
static void reset_silent(struct controller *controller, const struct entry *entry,
			 const struct server *server)
{
	const struct root *root = controller->dataplane->root;
	const struct interface *interface = &root->interfaces[entry->interface % INTERFACE_SLOTS];
	struct endpoint client = { entry->flow.source, ntohs(entry->flow.source_port) };
	struct endpoint vip = { entry->flow.destination, ntohs(entry->flow.destination_port) };
	struct segment stray = { { root->nat.sources[entry->source], ntohs(entry->port) },
				 { server->at.address,
				   server->at.port ? server->at.port : vip.port },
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
	if (server->hop && server->hop->state == HOP_READY)
		prober_send(controller->prober, server->hop->vrf, frame,
			    packet_build(&stray, frame), NULL);
}

/* XDP resets only a side that sends, so its entries stay established until we have done both. */
static void reset_if_moved(struct controller *controller, const struct table_walk *walk,
			   const struct binding *binding)
{
	union entry_state state = walk->entry.state;
	const struct server *server = controller->servers.by_id[state.backend];
	size_t count;
	const uint32_t *owners = shape_owners(binding->track->shape, &count);
	uint32_t slot = ntohs(walk->entry.flow.destination_port) - binding->slot_zero;
	bool moved = slot < count && owners[slot] != state.backend && !entry_closed(state.flags);

	if (!server || !(state.flags & ENTRY_ESTABLISHED) || !(moved || entry_reset(state.flags)))
		return;
	state.flags = ENTRY_WEAK | ENTRY_BOTH_RSTS;
	state.deadline = walk->now + TICKS(10);
	if (table_set_state(walk, state))
		reset_silent(controller, &walk->entry, server);
}

static bool is_needed(const struct binding *binding, const struct entry *entry)
{
	return binding && binding->forward != FORWARD_NAT &&
	       track_keeps_entry(binding->track,
				 flow_position(&entry->flow, entry->flow.ipv6,
					       binding->steer == STEER_CLIENT),
				 entry->state.backend);
}

static const struct binding *binding_of(const struct controller *controller,
					const struct entry *entry)
{
	return steering_find(controller->steering, &entry->flow.destination, entry->flow.protocol,
			     ntohs(entry->flow.destination_port));
}

static void visit(struct sweep *sweep, const struct table_walk *walk)
{
	struct controller *controller = sweep->controller;
	const struct entry *entry = &walk->entry;
	struct server *server = controller->servers.by_id[entry->state.backend];
	const struct binding *binding = binding_of(controller, entry);

	if (sweep->kind == TABLE_TRACKED && !is_needed(binding, entry)) {
		union entry_state ended = entry->state;

		ended.deadline = 0;
		if (table_set_state(walk, ended))
			return;
		if (binding)
			binding->track->in_sweep =
				false; /* a packet got there first, so the arc still holds it */
	}
	if (sweep->kind == TABLE_NAT && binding && binding->steer == STEER_SLOT)
		reset_if_moved(controller, walk, binding);
	sweep->counted[sweep->kind]++;
	if (server) {
		server->named_in = controller->servers.sweep;
		server->flows_counted += binding && entry_is_open(entry, sweep->kind, walk->now);
	}
}

static void end(struct sweep *sweep)
{
	struct controller *controller = sweep->controller;
	g_autoptr(GPtrArray) tracks = steering_tracks(controller->steering);

	for (guint i = 0; i < tracks->len; i++)
		track_end_sweep(tracks->pdata[i]);
	EACH_SERVER(server, &controller->servers) {
		server->flows = server->flows_counted;
		server->flows_counted = 0;
	}
	if (servers_reap(&controller->servers))
		controller_refresh_soon(controller);
	memcpy(controller->entries, sweep->counted, sizeof(sweep->counted));
	sweep->count++;
	sweep->running = false;

	/* Sweeping a large table takes at most a twentieth of a CPU, or a fifth if somebody waits.
	 */
	wake_after(sweep, sweep->again	   ? 0
			  : sweep->awaited ? MAX(SHORT_REST_MICROSECONDS, 4 * sweep->spent)
					   : MAX(REST_MICROSECONDS, 20 * sweep->spent));
}

static void slice(evutil_socket_t fd, short what, void *argument)
{
	struct sweep *sweep = argument;
	int64_t began = g_get_monotonic_time();

	if (!sweep->running)
		begin(sweep);

	const struct flow_table *table = &sweep->controller->tables[sweep->kind];

	for (struct table_walk walk = { table, sweep->bucket, sweep->bucket + SLICE_BUCKETS,
					tick_now() };
	     table_next(&walk);)
		visit(sweep, &walk);
	sweep->bucket += SLICE_BUCKETS;
	if (sweep->bucket >= table_buckets(table)) {
		sweep->bucket = 0;
		sweep->kind++;
	}
	sweep->spent += g_get_monotonic_time() - began;
	if (sweep->kind == TABLE_KINDS)
		end(sweep);
	else
		wake_after(sweep, 0);
}

struct sweep *sweep_new(struct controller *controller)
{
	struct sweep *sweep = g_new0(struct sweep, 1);

	sweep->controller = controller;
	sweep->timer = evtimer_new(controller->base, slice, sweep);
	return sweep;
}

void sweep_free(struct sweep *sweep)
{
	if (sweep)
		event_free(sweep->timer);
	g_free(sweep);
}

void sweep_now(struct sweep *sweep)
{
	sweep->again = true;
	wake_after(sweep, 0);
}

void sweep_restart(struct sweep *sweep)
{
	if (!sweep->running)
		return;
	EACH_SERVER(server, &sweep->controller->servers)
		server->flows_counted = 0;
	sweep->running = false;
}

void sweep_soon(struct sweep *sweep)
{
	if (!sweep->awaited && !sweep->running)
		wake_after(sweep, MAX(SHORT_REST_MICROSECONDS, 4 * sweep->spent));
	sweep->awaited = true;
}

uint64_t sweep_count(const struct sweep *sweep)
{
	return sweep->count;
}

void count_flows(struct controller *controller)
{
	for (enum table_kind kind = 0; kind < TABLE_KINDS; kind++) {
		for (struct table_walk walk = { &controller->tables[kind], 0, UINT32_MAX,
						tick_now() };
		     table_next(&walk);) {
			struct server *server = controller->servers.by_id[walk.entry.state.backend];

			controller->entries[kind]++;
			if (server)
				server->flows += binding_of(controller, &walk.entry) &&
						 entry_is_open(&walk.entry, kind, walk.now);
		}
	}
}
