#include "net/announce.h"

#include <errno.h>

#include "net/loopback.h"
#include "net/route.h"

/* With a metric of its own, our route does not replace somebody else's route to the same VIP. */
enum { METRIC = 2114 };

struct announced {
	struct address vip;
	bool on_lo; /* release 0.1 made blackhole routes */
};

bool announce_is_ours(const struct nlmsghdr *message)
{
	const struct rtmsg *fixed = mnl_nlmsg_get_payload(message);

	return fixed->rtm_protocol == ANNOUNCE_PROTOCOL &&
	       attribute_number(attributes_of(message, sizeof(*fixed)).of[RTA_PRIORITY]) == METRIC;
}

static int read_announced(const struct nlmsghdr *message, void *routes)
{
	const struct rtmsg *fixed = mnl_nlmsg_get_payload(message);
	struct prefix prefix;

	if (announce_is_ours(message) && route_prefix(message, &prefix) && prefix.length == 128)
		g_array_append_vals(
			routes,
			&(struct announced){ prefix.address, fixed->rtm_type == RTN_UNICAST }, 1);
	return MNL_CB_OK;
}

/* One family at a time, since MPLS refuses a dump of all families that names a table. */
static bool list_family(uint32_t table, uint8_t family, GArray *routes, GError **error)
{
	struct request request;
	struct rtmsg *fixed = request_start(&request, RTM_GETROUTE, 0, sizeof(*fixed));

	fixed->rtm_family = family;
	fixed->rtm_protocol = ANNOUNCE_PROTOCOL;
	mnl_attr_put_u32(&request.header, RTA_TABLE, table);
	g_autoptr(GArray) found =
		netlink_list(NETLINK_ROUTE, &request, read_announced, sizeof(struct announced));

	if (!found) /* a table exists only once it has had a route */
		return errno == ENOENT || fail(error, "cannot read routing table %u: %m", table);
	g_array_append_vals(routes, found->data, found->len);
	return true;
}

static const char *fix_for(int code)
{
	if (code == EPERM)
		return "run as root, or with CAP_NET_ADMIN";
	if (code == EACCES)
		return "turn IPv6 on with `sysctl -w net.ipv6.conf.lo.disable_ipv6=0`";
	return code == ENETDOWN ? "run `ip link set dev lo up`" : "give ringlb a table of its own";
}

static bool change(struct mnl_socket *socket, uint32_t table, const struct address *vip, bool add,
		   GError **error)
{
	struct request request;
	struct rtmsg *fixed = route_request(&request, add ? RTM_NEWROUTE : RTM_DELROUTE,
					    add ? NLM_F_CREATE | NLM_F_REPLACE : 0, vip);

	fixed->rtm_protocol = ANNOUNCE_PROTOCOL;
	if (add) {
		fixed->rtm_type = RTN_UNICAST;
		mnl_attr_put_u32(&request.header, RTA_OIF, LOOPBACK_INDEX);
	}
	mnl_attr_put_u32(&request.header, RTA_TABLE, table);
	mnl_attr_put_u32(&request.header, RTA_PRIORITY, METRIC);
	errno = netlink_ask(socket, &request, nullptr, nullptr);
	if (!errno || (!add && errno == ESRCH))
		return true;
	return fail(error, "cannot %s %s in routing table %u: %m; %s",
		    add ? "announce" : "withdraw", show_address(vip).text, table, fix_for(errno));
}

bool announce_set(uint32_t table, const struct address *vips, size_t count, GError **error)
{
	g_autoptr(GArray) routes = g_array_new(false, false, sizeof(struct announced));
	g_autoptr(GHashTable) wanted = g_hash_table_new(address_hash, address_same);
	g_autoptr(GHashTable) done = g_hash_table_new(address_hash, address_same);
	g_autoptr(mnl_socket) socket = netlink_open(NETLINK_ROUTE);
	bool fine = true; /* one failure does not stop the rest */

	if (!socket)
		return fail(error, "cannot open a netlink socket: %m");
	if (table == RT_TABLE_UNSPEC || table == RT_TABLE_LOCAL)
		return fail(error, "routing table %u is the kernel's own; choose another", table);
	if (!list_family(table, AF_INET, routes, error) ||
	    !list_family(table, AF_INET6, routes, error))
		return false;
	for (size_t i = 0; i < count; i++)
		g_hash_table_add(wanted, (void *)&vips[i]);
	EACH_ELEMENT(struct announced, route, routes) {
		if (!g_hash_table_contains(wanted, &route->vip))
			fine &= change(socket, table, &route->vip, false, fine ? error : nullptr);
		else if (route->on_lo)
			g_hash_table_add(done, &route->vip);
	}
	for (size_t i = 0; i < count; i++)
		if (g_hash_table_add(done, (void *)&vips[i]))
			fine &= change(socket, table, &vips[i], true, fine ? error : nullptr);
	return fine;
}
