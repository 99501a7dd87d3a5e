#include "net/network.h"

#include <errno.h>
#include <netinet/in.h>

#include "base/log.h"
#include "net/announce.h"
#include "net/too_big.h"

enum {
	MERGE_US = 10 * 1000,
	RETRY_SECONDS = 1,
	LONGEST_DELAY_US = 250 * 1000, /* how long changes go unreported while work remains */
	LOOKUPS_PER_SLICE = 128,
	READS_PER_WAKE = 256,
	RECHECK_SECONDS = 30, /* redirects, and the expiry of a path MTU, come with no event */
	PATH_MTU_US = 600 * G_USEC_PER_SEC,
};

/* A tracked route to one address, shared by all who have called network_hold() for it. */
struct hold {
	struct hop hop; /* first, so that a hop can be cast to its hold */
	struct address address;
	struct origin origin;
	unsigned count;
	struct route route;
	struct neighbour
		*neighbour; /* nullptr unless the route leaves by a working Ethernet link */
	GList use;	    /* among that neighbour's users */
	GList wait;	    /* in the stale queue, while its data is set */
	uint32_t path_mtu;
	int64_t path_mtu_until;
};

struct network {
	struct mnl_socket *requests, *events;
	struct host host;
	GTree *holds; /* by address and then origin, so that a route's prefix is a range */
	struct neighbours *neighbours;
	struct too_big *too_big;

	struct event *reader, *worker, *rechecker;
	bool host_stale, all_stale, overrun, saw_removal;
	GQueue stale;
	int64_t changed_since; /* 0: nothing to report */
	void (*changed)(void *), (*removed)(void *);
	void *user;
};

static void work_soon(struct network *self)
{
	if (self->worker && !evtimer_pending(self->worker, nullptr))
		evtimer_add(self->worker, (&(struct timeval){ 0, MERGE_US }));
}

static void note_change(struct network *self)
{
	if (!self->changed_since)
		self->changed_since = g_get_monotonic_time();
	work_soon(self);
}

/* HOP_READY here means only that the route is usable. The neighbour may still not answer. */
static enum hop_state judge_route(const struct route *route, const struct link *link)
{
	if (route->type == RTN_LOCAL)
		return HOP_LOCAL;
	if (route->type != RTN_UNICAST || !link || !link->up)
		return HOP_NO_ROUTE;
	return link->ethernet && !route->tunnelled ? HOP_READY : HOP_UNSUITABLE;
}

static bool hops_equal(const struct hop *a, const struct hop *b)
{
	return a->state == b->state && a->link == b->link && a->vrf == b->vrf &&
	       a->on_link == b->on_link && a->mtu == b->mtu && address_equal(&a->via, &b->via) &&
	       address_equal(&a->source, &b->source) && !memcmp(a->mac, b->mac, sizeof(a->mac));
}

/* Returns whether the hop has changed. */
static bool derive_hop(const struct network *self, struct hold *hold)
{
	const struct route *route = &hold->route;
	const struct link *link = host_link(&self->host, route->link);
	struct hop old = hold->hop, *hop = &hold->hop;

	*hop = (struct hop){
		.state = hold->neighbour ? hold->neighbour->state : judge_route(route, link),
		.link = route->link,
		.vrf = route->query.vrf,
		.table = route->table,
		.on_link = route->on_link,
		.via = route->via,
		.source = route->source,
		.mtu = link ? link->mtu : 0,
	};
	if (hold->neighbour)
		memcpy(hop->mac, hold->neighbour->mac, sizeof(hop->mac));
	if (route->mtu)
		hop->mtu = MIN(hop->mtu, route->mtu);
	if (hold->path_mtu && g_get_monotonic_time() < hold->path_mtu_until)
		hop->mtu = MIN(hop->mtu, hold->path_mtu);
	return !hops_equal(&old, hop);
}

static void leave_neighbour(struct network *self, struct hold *hold)
{
	if (hold->neighbour)
		neighbours_leave(self->neighbours, g_steal_pointer(&hold->neighbour), &hold->use);
}

static bool look_up(struct network *self, struct hold *hold)
{
	const struct route *route = &hold->route;
	const struct neighbour *before = hold->neighbour;

	if (hold->origin.kind == SOURCE_SOCKET) {
		hold->hop.state = HOP_UNNEEDED;
		return false;
	}
	hold->route = origin_route(self->requests, &self->host, &hold->origin, &hold->address);
	bool usable = judge_route(route, host_link(&self->host, route->link)) == HOP_READY;

	if (before && !(usable && before->link == route->link &&
			address_equal(&before->address, &route->via)))
		leave_neighbour(self, hold);
	if (usable && !hold->neighbour)
		hold->neighbour =
			neighbours_join(self->neighbours, route->link, &route->via, &hold->use);
	return derive_hop(self, hold);
}

static void on_neighbour(struct neighbour *neighbour, void *self)
{
	for (GList *use = neighbour->users.head; use; use = use->next)
		if (derive_hop(self, use->data))
			note_change(self);
}

/* The first hold on that address or a higher one. */
static GTreeNode *first_hold(const struct network *self, const struct address *address)
{
	return g_tree_lower_bound(self->holds, &(struct hold){ .address = *address });
}

static bool is_up_to(GTreeNode *node, const struct address *last)
{
	return node && address_compare(&((struct hold *)g_tree_node_key(node))->address, last) <= 0;
}

static void on_too_big(const struct address *address, uint32_t mtu, void *data)
{
	struct network *self = data;

	for (GTreeNode *node = first_hold(self, address); is_up_to(node, address);
	     node = g_tree_node_next(node)) {
		struct hold *hold = g_tree_node_value(node);

		if (mtu >= hold->hop.mtu)
			continue;
		hold->path_mtu = mtu;
		hold->path_mtu_until = g_get_monotonic_time() + PATH_MTU_US;
		if (derive_hop(self, hold))
			note_change(self);
	}
}

static void mark_stale(struct network *self, const struct prefix *prefix)
{
	struct address last = prefix_last(prefix);

	for (GTreeNode *node = first_hold(self, &prefix->address); is_up_to(node, &last);
	     node = g_tree_node_next(node)) {
		struct hold *hold = g_tree_node_value(node);

		if (hold->wait.data)
			continue;
		hold->wait.data = hold;
		g_queue_push_tail_link(&self->stale, &hold->wait);
	}
}

static void unmark(struct network *self, struct hold *hold)
{
	if (hold->wait.data)
		g_queue_unlink(&self->stale, &hold->wait);
	hold->wait.data = nullptr;
}

static void reread_host(struct network *self)
{
	g_autoptr(GError) error = nullptr;
	struct host host;

	if (!host_read(&host, &error)) {
		log_warning("%s; trying again", error->message);
		return;
	}
	if (!host_equal(&host, &self->host))
		note_change(self);
	host_clear(&self->host);
	self->host = host;
	self->host_stale = false;
	self->saw_removal = true; /* an event may have been lost */
	/* IPv4 routes vanish with their link or address, and no event says so. */
	self->all_stale = true;
}

static void on_work(evutil_socket_t unused, short what, void *data)
{
	struct network *self = data;

	if (self->host_stale)
		reread_host(self);
	if (self->saw_removal && self->removed)
		self->removed(self->user);
	self->saw_removal = false;
	if (self->all_stale)
		mark_stale(self, &(struct prefix){ 0 });
	self->all_stale = false;
	for (int i = 0; i < LOOKUPS_PER_SLICE && self->stale.head; i++) {
		struct hold *hold = self->stale.head->data;

		unmark(self, hold);
		if (look_up(self, hold))
			note_change(self);
	}
	if (self->stale.head || self->host_stale)
		evtimer_add(self->worker,
			    (&(struct timeval){ self->stale.head ? 0 : RETRY_SECONDS }));
	if (self->changed_since &&
	    (!self->stale.head ||
	     g_get_monotonic_time() - self->changed_since > LONGEST_DELAY_US)) {
		self->changed_since = 0;
		if (self->changed)
			self->changed(self->user);
	}
}

static int hear(const struct nlmsghdr *message, void *data)
{
	struct network *self = data;
	struct prefix prefix;

	switch (message->nlmsg_type) {
	case RTM_NEWNEIGH:
	case RTM_DELNEIGH:
		neighbours_hear(self->neighbours, message);
		return MNL_CB_OK;
	case RTM_DELQDISC:
	case RTM_DELTFILTER:
	case RTM_DELCHAIN:
		self->saw_removal = true;
		break;
	case RTM_NEWROUTE:
	case RTM_DELROUTE:
		self->saw_removal |=
			message->nlmsg_type == RTM_DELROUTE && announce_is_ours(message);
		if (!route_prefix(message, &prefix))
			return MNL_CB_OK;
		/* A default route affects every hold, so a burst of them only sets a flag. */
		if (prefix.length <= (address_is_ipv6(&prefix.address) ? 0 : 96))
			self->all_stale = true;
		else
			mark_stale(self, &prefix);
		break;
	case RTM_NEWLINK:
	case RTM_DELLINK:
	case RTM_NEWADDR:
	case RTM_DELADDR:
	case RTM_NEWRULE:
	case RTM_DELRULE:
		self->host_stale = true;
		break;
	case RTM_NEWNEXTHOP:
	case RTM_DELNEXTHOP:
		self->all_stale = true;
		break;
	default:
		return MNL_CB_OK;
	}
	work_soon(self);
	return MNL_CB_OK;
}

static void on_events(evutil_socket_t unused, short what, void *data)
{
	_Alignas(struct nlmsghdr) char buffer[NETLINK_BUFFER];
	struct network *self = data;

	for (int i = 0; i < READS_PER_WAKE; i++) {
		ssize_t size = mnl_socket_recvfrom(self->events, buffer, sizeof(buffer));

		if (size >= 0) {
			mnl_cb_run(buffer, size, 0, 0, hear, self);
			self->host_stale |= self->overrun;
			continue;
		}
		/* After one ENOBUFS the kernel drops events silently until the queue is empty. */
		self->host_stale |= self->overrun || errno != EAGAIN;
		self->overrun = errno != EAGAIN;
		if (!self->overrun)
			break;
	}
	if (self->host_stale)
		work_soon(self);
}

static void on_recheck(evutil_socket_t unused, short what, void *data)
{
	struct network *self = data;

	self->all_stale = true;
	work_soon(self);
}

static bool subscribe(struct network *self, GError **error)
{
	static const int groups[] = { RTNLGRP_LINK,	   RTNLGRP_NEIGH,      RTNLGRP_IPV4_IFADDR,
				      RTNLGRP_IPV6_IFADDR, RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV6_ROUTE,
				      RTNLGRP_IPV4_RULE,   RTNLGRP_IPV6_RULE,  RTNLGRP_NEXTHOP,
				      RTNLGRP_TC };

	self->events = netlink_subscribe(groups, G_N_ELEMENTS(groups), error);
	return self->events;
}

static void follow(struct network *self, struct event_base *base)
{
	self->reader = event_new(base, mnl_socket_get_fd(self->events), EV_READ | EV_PERSIST,
				 on_events, self);
	self->worker = evtimer_new(base, on_work, self);
	self->rechecker = event_new(base, -1, EV_PERSIST, on_recheck, self);
	event_add(self->reader, nullptr);
	event_add(self->rechecker, &(struct timeval){ RECHECK_SECONDS });
}

/* A key with no origin comes before every hold on its address. */
static int compare_holds(gconstpointer left, gconstpointer right, gpointer unused)
{
	const struct hold *a = left, *b = right;
	int order = address_compare(&a->address, &b->address);

	if (order || !a->origin.vrfs || !b->origin.vrfs)
		return order ? order : !b->origin.vrfs - !a->origin.vrfs;
	return origin_compare(&a->origin, &b->origin);
}

static void hold_free(void *hold)
{
	g_bytes_unref(((struct hold *)hold)->origin.vrfs);
	g_free(hold);
}

struct network *network_new(struct event_base *base, void (*changed)(void *), void *user,
			    GError **error)
{
	struct network *self =
		NEW(struct network,
		    .holds = g_tree_new_full(compare_holds, nullptr, nullptr, hold_free),
		    .requests = netlink_open(NETLINK_ROUTE), .changed = changed, .user = user);

	if (!self->requests)
		fail(error, "cannot open a netlink socket: %m");
	/* Subscribing comes before reading, so that no change falls in between. */
	if (!self->requests || (base && !subscribe(self, error)) ||
	    !host_read(&self->host, error)) {
		network_free(self);
		return nullptr;
	}
	self->neighbours = neighbours_new(base, self->requests, on_neighbour, self);
	if (base)
		follow(self, base);
	return self;
}

void network_free(struct network *self)
{
	if (!self)
		return;
	g_clear_pointer(&self->reader, event_free);
	g_clear_pointer(&self->worker, event_free);
	g_clear_pointer(&self->rechecker, event_free);
	g_clear_pointer(&self->too_big, too_big_free);
	g_clear_pointer(&self->neighbours, neighbours_free);
	g_tree_unref(self->holds);
	host_clear(&self->host);
	netlink_close(self->events);
	netlink_close(self->requests);
	g_free(self);
}

void network_on_removal(struct network *self, void (*removed)(void *))
{
	self->removed = removed;
}

const struct hop *network_hold(struct network *self, const struct address *address,
			       const struct origin *origin)
{
	struct hold key = { .address = *address, .origin = *origin };
	struct hold *hold = g_tree_lookup(self->holds, &key);

	/* Its raw sockets need a privilege that a controller without XDP lacks. */
	if (self->worker && !self->too_big && origin->kind != SOURCE_SOCKET)
		self->too_big = too_big_new(event_get_base(self->worker), on_too_big, self);
	if (!hold) {
		hold = g_memdup2(&key, sizeof(key));
		hold->use.data = hold;
		g_bytes_ref(origin->vrfs);
		g_tree_insert(self->holds, hold, hold);
		look_up(self, hold);
	}
	hold->count++;
	return &hold->hop;
}

void network_release(struct network *self, const struct hop *hop)
{
	struct hold *hold = (struct hold *)hop;

	if (!hold || --hold->count)
		return;
	unmark(self, hold);
	leave_neighbour(self, hold);
	g_tree_remove(self->holds, hold);
}

const struct origin *network_origin(const struct hop *hop)
{
	return &((const struct hold *)hop)->origin;
}

void network_vips_changed(struct network *self)
{
	if (self->host.has_source_rules)
		on_recheck(-1, 0, self);
}

char *network_explain(const struct network *self, const struct hop *hop)
{
	const struct hold *hold = (const struct hold *)hop;
	const struct link *link = host_link(&self->host, hop->link);

	if (hop->state == HOP_READY || hop->state == HOP_LOCAL || hop->state == HOP_UNNEEDED)
		return nullptr;
	if (!hold->neighbour || !link)
		return route_explain(&hold->route, &self->host);
	return neighbours_explain(self->neighbours, hold->neighbour, !hop->on_link, link->name);
}

const struct host *network_host(const struct network *self)
{
	return &self->host;
}

const struct link *network_link(const struct network *self, int index)
{
	return host_link(&self->host, index);
}

const struct link *network_link_named(const struct network *self, const char *name)
{
	return host_link_named(&self->host, name);
}

bool network_is_local(const struct network *self, const struct address *address)
{
	bool loopback = !address_is_ipv6(address) && address->bytes[12] == IN_LOOPBACKNET;

	return loopback || g_hash_table_contains(self->host.local, address);
}
