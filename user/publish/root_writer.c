#include "publish/root_writer.h"

#include <arpa/inet.h>

#include "backends/nexthop.h"
#include "dataplane/caches.h"
#include "dataplane/counters.h"
#include "dataplane/draft.h"
#include "dataplane/root_reader.h"
#include "nat_entry.h"
#include "publish/fast_paths.h"
#include "publish/loads.h"
#include "publish/remembering.h"
#include "publish/server_ids.h"

struct writer {
	struct dataplane *dataplane;
	struct store *store;
	const struct backends *backends;
	const struct snapshot *snapshot;
	const struct root *live; /* or nullptr */
	struct root *root;
	GHashTable *server_tables;
	GHashTable *loads;
	struct fast_paths *fast_paths;
	struct draft draft;
	bool source_used[SOURCE_SLOTS];
};

/* A service keeps its counters by name. A new one takes a slot that the live root does not use. */
static GHashTable *number_services(struct writer *writer)
{
	const GPtrArray *services = writer->snapshot->config->services;
	g_autoptr(GHashTable) old = service_slots(writer->live);
	GHashTable *slots = g_hash_table_new(nullptr, nullptr);
	uint32_t vacant = 0;

	memset(writer->root->services, 0, sizeof(writer->root->services));
	EACH_POINTER(const struct service, service, services) {
		uint32_t slot = service_slot(old, service->name);

		if (slot == SERVICE_SLOTS) {
			while (writer->live && writer->live->services[vacant])
				vacant++;
			slot = vacant++;
			clear_service_counters(writer->dataplane, slot);
		}
		writer->root->services[slot] = name_hash(service->name);
		g_hash_table_insert(slots, (void *)service, GUINT_TO_POINTER(slot));
	}
	return slots;
}

/* NAT entries name their source by number, so a number is reused only when the table is full. */
static uint8_t number_source(struct writer *writer, const struct address *address)
{
	struct root *root = writer->root;
	uint32_t slot = 0;

	while (slot < root->source_count && !address_equal(&root->nat.sources[slot], address))
		slot++;
	if (slot >= CLIENT_AS_SOURCE)
		for (slot = 0; slot < CLIENT_AS_SOURCE - 1 && writer->source_used[slot];)
			slot++;
	root->source_count = MAX(root->source_count, slot + 1);
	root->nat.sources[slot] = *address;
	writer->source_used[slot] = true;
	return slot;
}

/* Whether the live root gives that number to the same backend. */
static bool is_same_backend(const struct root *live, uint32_t id, const struct backend_slot *slot)
{
	const struct backend_slot *old =
		live && id < live->backend_count ? &live->backends[id] : nullptr;

	return old && old->flags & BACKEND_USED && old->pool == slot->pool &&
	       old->port == slot->port && address_equal(&old->address, &slot->address);
}

static void write_backends(struct writer *writer)
{
	const struct backends *backends = writer->backends;
	struct root *root = writer->root;
	struct path path, last = { 0 };
	uint16_t last_number = NO_PATH;

	memset(root->backends, 0,
	       MAX(root->backend_count, backends->limit) * sizeof(*root->backends));
	root->backend_count = backends->limit;
	/* So that a flow which was refused finds a backend once there is one. */
	root->backends[NO_BACKEND].flags = BACKEND_DOWN;
	EACH_BACKEND(backend, backends) {
		struct backend_slot *slot = &root->backends[backend->id];
		enum verdict verdict = backend->plan ? backend_verdict(backend) : VERDICT_UP;

		if (backend_is_only_published(backend))
			continue;
		if (nexthop_fill(writer->snapshot, backend, slot, &path)) {
			if (memcmp(&path, &last, sizeof(path)) != 0) {
				last = path;
				path.nat_source = number_source(writer, &path.source);
				last_number = draft_path(&writer->draft, &path);
			}
			slot->path = last_number;
		}
		root->pool_hashes_low[backend->id] = (uint32_t)backend->pool;
		if (!is_same_backend(writer->live, backend->id, slot))
			clear_backend_counters(writer->dataplane, backend->id);
		slot->flags |= BACKEND_USED | (backend->down ? BACKEND_DOWN : 0) |
			       (verdict == VERDICT_PENDING ? BACKEND_PENDING : 0) |
			       (verdict == VERDICT_DOWN ? BACKEND_FAILS_CHECK : 0) |
			       backend->warming_step << BACKEND_WARMING_SHIFT;
		if (backend->down && backend->resets_when_down)
			slot->flags = (slot->flags | BACKEND_RESETS) & ~BACKEND_FAST_PATH;
	}
}

/* Frames for a VLAN, a bond, a bridge or keepalived's macvlan arrive on the interface beneath it.
 */
static void write_macs(struct writer *writer)
{
	size_t used = 0;
	__u64 *macs = writer->root->macs;

	memset(macs, 0, sizeof(writer->root->macs));
	EACH_LINK(link, network_host(writer->backends->network)) {
		bool peer = !strcmp(link->kind, "veth") || !strcmp(link->kind, "tun");
		size_t i = 0;
		__u64 mac = 0;

		memcpy(&mac, link->mac, sizeof(link->mac));
		while (i < used && macs[i] != mac)
			i++;
		if (link->ethernet && !peer && mac && i == used && used < MAC_SLOTS)
			macs[used++] = mac;
	}
}

static void write_interfaces(struct writer *writer)
{
	for (uint32_t slot = 0; slot < INTERFACE_SLOTS; slot++) {
		const struct attached_interface *port = &writer->backends->interfaces->slots[slot];
		const struct link *link =
			port->ifindex ? network_link(writer->backends->network, port->ifindex)
				      : nullptr;
		struct interface *interface = &writer->root->interfaces[slot];

		*interface = (struct interface){ 0 };
		if (link) {
			*interface =
				(struct interface){ link->index, .mtu = MIN(link->mtu, UINT16_MAX),
						    .generic = port->attachment.mode ==
							       XDP_CHOICE_GENERIC };
			memcpy(interface->mac, link->mac, sizeof(link->mac));
		}
	}
}

/* NAT cannot work without its entries, so there `flow_timeout: 0` means the default. */
static uint32_t timeout_of(const struct listener_state *listener)
{
	static const struct service by_default = { .flow_timeout = TIMEOUT_DEFAULT };
	int64_t timeout = service_flow_timeout(listener->service, listener->at.protocol);

	if (!timeout && forward_modes[listener->forward].translates)
		timeout = service_flow_timeout(&by_default, listener->at.protocol);
	return ticks_from_milliseconds(timeout) +
	       (service_lingers(listener->service, listener->at.protocol) ? IDLE_LIFE : 0);
}

static void add_inspections(const struct writer *writer, const struct listener_state *listener,
			    struct rule *rule)
{
	if (listener->filter) {
		rule->inspects |= INSPECT_SOURCE;
		rule->filter = store_filter(writer->store, listener->filter);
	}
	rule->rate_limit = listener->service->rate_limit;
	if (rule->rate_limit)
		rule->inspects |=
			listener->at.protocol == IPPROTO_UDP ? INSPECT_UDP_RATE : INSPECT_SYN_RATE;
	server_ids_fill(writer->server_tables, writer->store, listener, rule);
}

static struct rule rule_of(const struct writer *writer, const struct listener_state *listener,
			   uint32_t slot)
{
	const struct store *store = writer->store;
	const struct service *service = listener->service;
	const struct ring_transition *transition = listener->transition;
	const struct forward_mode *mode = &forward_modes[service->forward];
	struct rule rule = { .ring = store_place(store, transition->packed),
			     .motion = store_place(store, transition->motion),
			     .other = store_place(store, transition->other),
			     .forward = mode->translates ? FORWARD_NAT : service->forward,
			     .steer = service->steer,
			     .service = slot,
			     .timeout = timeout_of(listener) };

	if (service->forward == FORWARD_GUE)
		rule.port = service->gue_port;
	if (steer_modes[service->steer].port_per_slot)
		rule.port = listener->first_port;
	if (steer_modes[service->steer].for_redis) {
		rule.flags |= RULE_SAMPLE;
		rule.pool = name_hash(service->pool);
	}
	if (service_lingers(service, listener->at.protocol))
		rule.flags |= RULE_LINGERS;
	if (mode->keeps_client)
		rule.flags |= RULE_KEEPS_CLIENT;
	if (service->proxy_protocol && listener->at.protocol == IPPROTO_TCP)
		rule.flags |= RULE_PROXY_PROTOCOL;
	if (service->udp_replies)
		rule.flags |= RULE_ONE_REPLY;
	add_inspections(writer, listener, &rule);
	remembering_fill(store, listener, &rule);
	fast_paths_fill(writer->fast_paths, listener, &rule);
	return rule;
}

static void write_listeners(struct writer *writer)
{
	g_autoptr(GHashTable) slots = number_services(writer);

	EACH_LISTENER(listener, writer->snapshot) {
		struct rule rule =
			rule_of(writer, listener,
				GPOINTER_TO_UINT(g_hash_table_lookup(slots, listener->service)));

		rule.loads = loads_place(writer->loads, writer->store, listener);
		draft_listener(&writer->draft, &listener->at, draft_rule(&writer->draft, &rule),
			       network_is_local(writer->backends->network, &listener->at.address));
	}
}

static void choose_sources(struct writer *writer)
{
	const struct settings *settings = writer->snapshot->config->settings;
	struct nat *nat = &writer->root->nat;

	nat->is_gateway = false;
	EACH_LISTENER(listener, writer->snapshot)
		nat->is_gateway |= forward_modes[listener->forward].keeps_client;
	memset(nat->source_count, 0, sizeof(nat->source_count));
	if (settings->nat_source_count)
		memset(writer->source_used, 0, sizeof(writer->source_used));
	for (uint32_t i = 0; i < settings->nat_source_count; i++) {
		bool ipv6 = address_is_ipv6(&settings->nat_sources[i]);

		nat->source_choices[ipv6][nat->source_count[ipv6]++] =
			number_source(writer, &settings->nat_sources[i]);
	}
}

/* Leaves out the ports of services on a source address, and those of the probes. The ones that
 * the host uses are avoided packet by packet: see bpf/nat_host.h. */
static bool choose_ports(struct writer *writer, GError **error)
{
	const struct backends *backends = writer->backends;
	const struct settings *settings = writer->snapshot->config->settings;
	g_autofree bool *taken = g_new0(bool, UINT16_MAX + 1);
	struct nat *nat = &writer->root->nat;

	for (uint32_t slot = 0; slot < writer->root->source_count; slot++) {
		if (!writer->source_used[slot])
			continue;
		if (snapshot_has_vip(writer->snapshot, &nat->sources[slot]))
			EACH_LISTENER(listener, writer->snapshot)
				if (address_equal(&listener->at.address, &nat->sources[slot]))
					memset(taken + listener->at.first, true,
					       listener->at.last - listener->at.first + 1);
	}
	nat->port_count = 0;
	for (uint32_t port = settings->nat_first_port; port <= settings->nat_last_port; port++)
		if (!taken[port] && !prober_owns_port(backends->prober, port))
			writer->root->nat_ports[nat->port_count++] = htons(port);
	return nat->port_count ||
	       fail(error,
		    "`nat` has no ports: the services and the health probes take all of %u-%u; "
		    "widen `nat: ports`",
		    settings->nat_first_port, settings->nat_last_port);
}

static bool lay_out_rings(struct writer *writer, GError **error)
{
	struct store *store = writer->store;

	EACH_LISTENER(listener, writer->snapshot) {
		store_want(store, listener->transition->packed);
		store_want(store, listener->transition->motion);
		store_want(store, listener->transition->other);
		store_want_filter(store, listener->filter);
		remembering_want(store, listener);
		loads_want(writer->loads, store, writer->snapshot, listener);
	}
	writer->root->near_count = 0;
	return store_lay_out(store, writer->root, error);
}

bool write_root(struct dataplane *dataplane, struct store *store, const struct root_source *source,
		struct root *root, GError **error)
{
	const struct snapshot *snapshot = source->snapshot;
	g_autoptr(GHashTable) server_tables = server_ids_want(dataplane, store, snapshot, error);
	g_autoptr(GHashTable) loads = loads_new();
	struct writer writer = { dataplane,	  store, source->backends, snapshot,
				 dataplane->root, root,	 server_tables,	   loads };

	if (!server_tables || !lay_out_rings(&writer, error))
		return false;
	root->source_count = writer.live ? writer.live->source_count : 0;
	if (writer.live)
		memcpy(root->nat.sources, writer.live->nat.sources, sizeof(root->nat.sources));
	draft_begin(&writer.draft, root, snapshot->listeners->len);
	write_interfaces(&writer);
	write_macs(&writer);
	write_backends(&writer);
	remembering_mark_backends(snapshot, root);
	writer.fast_paths = fast_paths_new(snapshot, root);
	write_listeners(&writer);
	fast_paths_free(writer.fast_paths);
	choose_sources(&writer);
	return draft_end(&writer.draft, error) && counters_reserve(dataplane, root, error) &&
	       caches_reserve(dataplane, root, error) &&
	       (!root->nat.table.array_count || choose_ports(&writer, error));
}
