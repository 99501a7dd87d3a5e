#include "net/route.h"

#include "net/loopback.h"

struct rtmsg *route_request(struct request *request, uint16_t type, uint16_t flags,
			    const struct address *address)
{
	struct rtmsg *fixed = request_start(request, type, flags, sizeof(*fixed));

	fixed->rtm_family = address_family(address);
	fixed->rtm_dst_len = address_is_ipv6(address) ? 128 : 32;
	request_put_address(request, RTA_DST, address);
	return fixed;
}

static int read_route(const struct nlmsghdr *message, void *data)
{
	const struct rtmsg *fixed = mnl_nlmsg_get_payload(message);
	struct attributes all = attributes_of(message, sizeof(*fixed));
	struct route *route = data;

	route->type = fixed->rtm_type;
	route->link = (int)attribute_number(all.of[RTA_OIF]);
	route->table = attribute_number(all.of[RTA_TABLE]);
	route->mtu = attribute_number(attributes_in(all.of[RTA_METRICS]).of[RTAX_MTU]);
	route->tunnelled = all.of[RTA_ENCAP];
	route->on_link = !attribute_address(all.of[RTA_GATEWAY], &route->via) && !all.of[RTA_VIA];
	attribute_address(all.of[RTA_PREFSRC], &route->source);
	if (all.of[RTA_VIA]) { /* a gateway of the other family */
		const struct rtvia *via = mnl_attr_get_payload(all.of[RTA_VIA]);

		route->via = address_from_wire(via->rtvia_family, via->rtvia_addr);
	}
	return MNL_CB_OK;
}

static struct rtmsg *start_query(struct request *request, const struct route_query *query)
{
	struct rtmsg *fixed = route_request(request, RTM_GETROUTE, 0, &query->to);

	if (address_family(&query->from) == fixed->rtm_family) {
		fixed->rtm_src_len = fixed->rtm_dst_len;
		request_put_address(request, RTA_SRC, &query->from);
	}
	if (query->forwarded)
		mnl_attr_put_u32(&request->header, RTA_IIF,
				 query->vrf ? query->vrf : LOOPBACK_INDEX);
	else if (query->vrf)
		mnl_attr_put_u32(&request->header, RTA_OIF, query->vrf);
	return fixed;
}

struct route route_lookup(struct mnl_socket *socket, const struct route_query *query)
{
	struct route route = { *query, RTN_UNREACHABLE, .via = query->to };
	struct request request;
	struct rtmsg *fixed = start_query(&request, query);

	if (!address_is_ipv6(&query->to)) {
		route.source = address_from_ipv4(0);
		fixed->rtm_flags = RTM_F_LOOKUP_TABLE; /* IPv6 names the table unasked */
	}
	netlink_ask(socket, &request, read_route, &route);
	return route;
}

static int read_length(const struct nlmsghdr *message, void *length)
{
	*(int *)length = ((const struct rtmsg *)mnl_nlmsg_get_payload(message))->rtm_dst_len;
	return MNL_CB_OK;
}

int route_length(struct mnl_socket *socket, const struct route_query *query)
{
	struct request request;
	int length = -1;

	start_query(&request, query)->rtm_flags = RTM_F_FIB_MATCH;
	netlink_ask(socket, &request, read_length, &length);
	return length;
}

static char *explain_absence(const struct route_query *query, const struct host *host)
{
	const struct link *vrf = host_link(host, query->vrf);
	struct shown to = show_address(&query->to);

	if (address_family(&query->from) == address_family(&query->to))
		return g_strdup_printf("there is no route to %s from %s; add one to the table that "
				       "`ip rule` gives that source",
				       to.text, show_address(&query->from).text);
	return g_strdup_printf("there is no route to %s; add one with `ip route add %s via "
			       "GATEWAY%s%s`",
			       to.text, to.text, vrf ? " vrf " : "", vrf ? vrf->name : "");
}

char *route_explain(const struct route *route, const struct host *host)
{
	const struct link *link = host_link(host, route->link);
	struct shown to = show_address(&route->query.to);

	if (route->type == RTN_BROADCAST || route->type == RTN_MULTICAST)
		return g_strdup_printf("%s is a broadcast or multicast address; give one host's",
				       to.text);
	if (route->type != RTN_UNICAST || !link)
		return explain_absence(&route->query, host);
	if (!link->up)
		return g_strdup_printf("the route to %s leaves by %s, which is down or has no "
				       "carrier; check its cable, and run `ip link set dev %s up`",
				       to.text, link->name, link->name);
	return g_strdup_printf("the route to %s leaves by %s %s, and XDP sends only plain "
			       "Ethernet; route it through an Ethernet interface",
			       to.text, link->name,
			       link->ethernet ? "inside a tunnel" : "without Ethernet");
}

bool route_prefix(const struct nlmsghdr *message, struct prefix *prefix)
{
	const struct rtmsg *fixed = mnl_nlmsg_get_payload(message);

	if (fixed->rtm_family == AF_INET)
		*prefix = (struct prefix){ address_from_ipv4(0), 96 + fixed->rtm_dst_len };
	else if (fixed->rtm_family == AF_INET6)
		*prefix = (struct prefix){ .length = fixed->rtm_dst_len };
	else
		return false;
	attribute_address(attributes_of(message, sizeof(*fixed)).of[RTA_DST], &prefix->address);
	return true;
}
