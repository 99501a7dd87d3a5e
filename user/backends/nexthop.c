#include "backends/nexthop.h"

#include <arpa/inet.h>

static bool is_vip(const struct address *address, const void *snapshot)
{
	return snapshot_has_vip(snapshot, address);
}

bool nexthop_source(const struct network *network, const struct snapshot *snapshot,
		    const struct hop *hop, int family, struct address *source)
{
	*source = hop->source;
	return host_source(network_host(network), hop->link, family,
			   &(struct address_filter){ is_vip, snapshot }, source);
}

/* The device that frames are handed to. XDP adds a VLAN's tag itself, unless it runs on the VLAN.
 */
static int device_of(const struct interfaces *interfaces, const struct link *link)
{
	return link->parent && interface_slot(interfaces, link->index) == INTERFACE_SLOTS
		       ? link->parent
		       : link->index;
}

bool nexthop_fill(const struct snapshot *snapshot, const struct backend_state *backend,
		  struct backend_slot *slot, struct path *path)
{
	const struct interfaces *interfaces = backend->owner->interfaces;
	const struct hop *hop = backend->hop;
	const struct link *link = hop && hop->state == HOP_READY
					  ? network_link(interfaces->network, hop->link)
					  : nullptr;

	*slot = (struct backend_slot){ backend->at.address, .port = htons(backend->at.port),
				       .pool = backend->pool >> 32,
				       .flags = address_is_ipv6(&backend->at.address) ? BACKEND_IPV6
										      : 0 };
	if (hop && hop->state == HOP_LOCAL)
		slot->flags |= BACKEND_LOCAL;
	if (!link)
		return false;

	int device = device_of(interfaces, link);

	*path = (struct path){ .vlan = device == link->index ? 0 : htons(link->vlan),
			       .ifindex = device,
			       .mtu = MIN(hop->mtu, UINT16_MAX),
			       .interface = interface_slot(interfaces, device) };
	nexthop_source(interfaces->network, snapshot, hop, address_family(&backend->at.address),
		       &path->source);
	memcpy(path->mac, link->mac, sizeof(path->mac));
	memcpy(slot->mac, hop->mac, sizeof(slot->mac));
	slot->flags |= BACKEND_FAST_PATH;
	return true;
}

/* Whether the program sees what arrives on that device, itself or as a bond of listed ones. */
static bool sees_replies(const struct interfaces *interfaces, int device)
{
	const struct link *link = network_link(interfaces->network, device);

	EACH_INTERFACE(interface, interfaces) {
		const struct link *listed = network_link(interfaces->network, interface->ifindex);

		if (link && listed &&
		    (listed->index == device ||
		     (listed->master == device && !strcmp(link->kind, "bond"))))
			return true;
	}
	return false;
}

static bool check_nexthop(const struct listener_state *listener,
			  const struct backend_state *backend, int *good_link, GError **error)
{
	const struct interfaces *interfaces = backend->owner->interfaces;
	const struct hop *hop = backend->hop;
	const struct link *link = hop && hop->state != HOP_LOCAL && hop->state != HOP_NO_ROUTE
					  ? network_link(interfaces->network, hop->link)
					  : nullptr;
	const char *service = listener->service->name;

	if (link && forward_modes[listener->forward].needs_link && !hop->on_link)
		return fail(error,
			    "service \"%s\": backend %s is behind the router %s, and `l2` needs it "
			    "on the link; use `forward: ipip` or `nat`",
			    service, show_endpoint(&backend->at).text,
			    show_address(&hop->via).text);
	if (!link || link->index == *good_link)
		return true;

	int device = device_of(interfaces, link);

	if (hop->state == HOP_UNSUITABLE)
		return fail(error,
			    "service \"%s\": backend %s is behind %s, and XDP can send only over "
			    "Ethernet; route it another way",
			    service, show_endpoint(&backend->at).text, link->name);
	if (forward_modes[listener->forward].translates && !sees_replies(interfaces, device))
		return fail(error,
			    "service \"%s\": the replies of backend %s arrive on %s, where `nat` "
			    "must see them; add %s to `interfaces`",
			    service, show_endpoint(&backend->at).text, link->name, link->name);
	*good_link = link->index;
	return true;
}

bool nexthop_check(const struct listener_state *listener, const struct backend_state *backend,
		   GError **error)
{
	return check_nexthop(listener, backend, &(int){ 0 }, error);
}

/* Listeners that a change leaves as they are go unchecked, so that an unrelated network fault
 * cannot block it. */
static bool is_live(const struct backends *backends, const struct listener_state *listener)
{
	const struct listener_state *old = snapshot_overlap(backends->live, &listener->at, nullptr);

	return old && old->base_ring == listener->base_ring && old->forward == listener->forward &&
	       g_bytes_equal(backends->live->config->settings->text,
			     backends->staged->config->settings->text);
}

bool nexthops_check(const struct backends *backends, GError **error)
{
	g_autoptr(GHashTable) checked = g_hash_table_new(nullptr, nullptr);

	EACH_LISTENER(listener, backends->staged) {
		const struct base_ring *base_ring = listener->base_ring;
		int good_link = 0;

		if (is_live(backends, listener) ||
		    !g_hash_table_add(checked,
				      GSIZE_TO_POINTER(base_ring->key + listener->forward)))
			continue;
		for (uint32_t i = 0; i < base_ring->count; i++)
			if (!check_nexthop(listener, backends->by_id[base_ring->ids[i]], &good_link,
					   error))
				return false;
	}
	return true;
}
