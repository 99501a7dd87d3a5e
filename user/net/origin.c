#include "net/origin.h"

enum { MOST_SOURCES_TRIED = 16 };

struct route_search {
	struct mnl_socket *socket;
	const struct host *host;
	const struct origin *origin;
	struct route_query query;
};

int origin_compare(const struct origin *a, const struct origin *b)
{
	if (a->kind != b->kind)
		return (int)a->kind - (int)b->kind;
	int order = address_compare(&a->source, &b->source);

	return order ? order : g_bytes_compare(a->vrfs, b->vrfs);
}

/* A route may point at another VRF's device, and so hand the packet to that VRF's table. */
static struct route follow(const struct route_search *lookup, struct route_query query)
{
	struct route route = route_lookup(lookup->socket, &query);

	if (route.type != RTN_UNICAST || route.link == query.vrf ||
	    route.link != host_vrf(lookup->host, route.link))
		return route;
	query.vrf = route.link;
	return route_lookup(lookup->socket, &query);
}

/* For IPv4 the kernel answers about a source that is not the host's only as if it had arrived from
 * elsewhere, and only if the host forwards. Failing that, `otherwise` stands. */
static struct route route_from(const struct route_search *lookup, const struct address *source,
			       const struct route *otherwise)
{
	struct route_query query = lookup->query;

	query.from = *source;
	struct route route = follow(lookup, query);

	if (route.type == RTN_UNREACHABLE && !address_is_ipv6(source) &&
	    !g_hash_table_contains(lookup->host->local, source)) {
		query.forwarded = true;
		route = follow(lookup, query);
		if (route.type == RTN_UNREACHABLE)
			return *otherwise;
	}
	route.source = *source;
	return route;
}

/* The only route may be in a table that one of the host's addresses selects. */
static struct route route_from_any(const struct route_search *lookup, const struct route *none)
{
	const struct host *host = lookup->host;
	int tried = 0;

	EACH_ADDRESS(own, host) {
		if (address_family(&own->address) != address_family(&lookup->query.to) ||
		    host_vrf(host, own->link) != lookup->query.vrf)
			continue;
		struct route route = route_from(lookup, &own->address, none);

		if (route.type == RTN_UNICAST)
			return route;
		if (++tried == MOST_SOURCES_TRIED)
			break;
	}
	return *none;
}

/* Like connect(), this looks up once to choose a source, and again from that source. */
static struct route route_in_vrf(const struct route_search *lookup)
{
	const struct origin *origin = lookup->origin;
	const struct host *host = lookup->host;
	int family = address_family(&lookup->query.to);
	struct route first = follow(lookup, lookup->query);

	/* An IPv6 route can have a source prefix of its own, with no rule. */
	if (first.type == RTN_LOCAL || (!host->has_source_rules && family == AF_INET))
		return first;
	if (first.type != RTN_UNICAST && origin->kind != SOURCE_FIXED)
		first = route_from_any(lookup, &first);
	if (origin->kind == SOURCE_CLIENT)
		return first;
	if (origin->kind == SOURCE_FIXED) {
		struct route route = route_from(lookup, &origin->source, &first);

		/* Probes and tunnels still need an address of the host. */
		route.source = route.link == first.link ? first.source : no_source(family);
		host_source(host, route.link, family, &origin->vips, &route.source);
		return route;
	}
	struct address source = first.source;

	return first.type == RTN_UNICAST &&
			       host_source(host, first.link, family, &origin->vips, &source)
		       ? route_from(lookup, &source, &first)
		       : first;
}

/* Longer prefixes score higher. At equal length, a VRF's own route beats one from the main table.
 */
static int score_of(const struct route_search *lookup, const struct route *route)
{
	if (route->type != RTN_UNICAST && route->type != RTN_LOCAL)
		return -1;
	return 2 * route_length(lookup->socket, &route->query) +
	       (host_vrf(lookup->host, route->link) == lookup->query.vrf);
}

struct route origin_route(struct mnl_socket *socket, const struct host *host,
			  const struct origin *origin, const struct address *to)
{
	size_t size;
	const int *vrfs = g_bytes_get_data(origin->vrfs, &size);
	size_t count = size / sizeof(*vrfs);
	struct route_search lookup = { socket, host, origin,
				       .query = { *to, no_source(address_family(to)),
						  .vrf = count ? vrfs[0] : 0 } };
	struct route best = route_in_vrf(&lookup);
	int best_score = count > 1 ? score_of(&lookup, &best) : 0;

	for (size_t i = 1; i < count; i++) {
		lookup.query.vrf = vrfs[i];
		struct route route = route_in_vrf(&lookup);
		int score = score_of(&lookup, &route);

		if (score > best_score) {
			best = route;
			best_score = score;
		}
	}
	return best;
}
