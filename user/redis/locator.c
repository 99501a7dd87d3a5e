#include "redis/locator.h"

#include <netinet/in.h>

/* Milliseconds: how old a lookup may be while its node answers and while it does not, and how long
 * a hostname's first lookup may keep the listed host waiting. */
enum { SETTLED_MAX_AGE = 5000, SEARCHING_MAX_AGE = 1000, HOSTNAME_WAIT = 2000 };

struct candidates {
	GArray *addresses;     /* the best first */
	const GArray *of_host; /* those of the listed host */
	bool pending;	       /* a lookup may yet add a better one */
};

static const struct resolution *resolve(struct locator *locator, const char *host, bool settled,
					GError **error)
{
	const struct resolution *found = resolver_get(
		locator->resolver, host, settled ? SETTLED_MAX_AGE : SEARCHING_MAX_AGE);

	if (found->error && !found->addresses->len)
		fail(error, "cannot look up %s: %s", host, found->error);
	return found;
}

static bool holds(const GArray *addresses, const struct address *address)
{
	EACH_ELEMENT(struct address, held, addresses)
		if (address_equal(held, address))
			return true;
	return false;
}

static enum reach reach_at(const struct locator *locator, const struct member *member,
			   const struct endpoint *at)
{
	const struct contact *contact = contacts_find(locator->contacts, at);

	if (!contact)
		return REACH_UNTRIED;
	if (contact->reach == REACH_ANSWERING && strcmp(contact->id, member->node.id) != 0)
		return REACH_SILENT;
	return contact->reach;
}

/* A node that we have not reached is assumed to have the settings of the last one that answered. */
static bool sends_to_hostname(const struct locator *locator, const struct redis_node *node)
{
	enum endpoint_type type = node->endpoint_type == ENDPOINT_NOT_ASKED
					  ? locator->census->endpoint_type
					  : node->endpoint_type;

	return locator->uses_hostnames && type == ENDPOINT_HOSTNAME && node->hostname[0];
}

/* If live nodes share a hostname and port, it is a load balancer's, and leads to no one node. */
static bool shares_hostname(const struct census *census, const struct redis_node *node)
{
	EACH_POINTER(struct member, member, census->members) {
		const struct redis_node *other = &member->node;

		if (other != node && !other->failed && other->port == node->port &&
		    !strcmp(other->hostname, node->hostname))
			return true;
	}
	return false;
}

static bool is_loopback(const struct address *address)
{
	return address_is_ipv6(address) ? IN6_IS_ADDR_LOOPBACK((const struct in6_addr *)address)
					: address->bytes[12] == IN_LOOPBACKNET;
}

/* The hostname comes before the listed host, except where it adds nothing or seems meant for other
 * clients: if it leads to that host anyway, is an address (a VIP, as a rule) or leads to loopback.
 */
static void add_hostname(struct candidates *candidates, const char *hostname,
			 const struct resolution *found)
{
	const GArray *addresses = found->addresses;
	bool last = g_hostname_is_ip_address(hostname);

	EACH_ELEMENT(const struct address, address, addresses)
		last |= is_loopback(address) || holds(candidates->of_host, address);
	g_array_insert_vals(candidates->addresses, last ? candidates->addresses->len : 0,
			    addresses->data, addresses->len);
	candidates->pending |= found->pending && found->age < HOSTNAME_WAIT;
}

static struct candidates candidates_of(struct locator *locator, const struct redis_node *node,
				       bool settled, GError **error)
{
	g_autoptr(GError) problem = nullptr;
	const struct resolution *host = resolve(locator, node->host, settled, &problem);
	struct candidates candidates = { g_array_copy(host->addresses), host->addresses,
					 host->pending };

	if (sends_to_hostname(locator, node) &&
	    (settled || !shares_hostname(locator->census, node)))
		add_hostname(&candidates, node->hostname,
			     resolve(locator, node->hostname, settled, nullptr));
	if (problem && !candidates.addresses->len)
		g_propagate_error(error, g_steal_pointer(&problem));
	return candidates;
}

static enum reach try_at(struct locator *locator, const struct member *member,
			 const struct endpoint *at, bool ask)
{
	struct contact *contact = contacts_want(locator->contacts, at);

	if (ask || contact->reach == REACH_UNTRIED)
		contact_ask(contact, NODE_NAMES(&member->node));
	return reach_at(locator, member, at);
}

static void move_to(struct locator *locator, struct member *member, struct endpoint at)
{
	locator->census->changed |= !endpoint_same(&member->node.at, &at);
	member->node.at = at;
}

static bool is_at_candidate(const struct redis_node *node, const GArray *addresses)
{
	return node->at.port == node->port && holds(addresses, &node->at.address);
}

/* Tries all candidates at once. Returns whether the choice is made. */
static bool search(struct locator *locator, struct member *member,
		   const struct candidates *candidates, bool ask)
{
	const GArray *addresses = candidates->addresses;
	const struct redis_node *node = &member->node;
	bool pending = candidates->pending;

	EACH_ELEMENT(struct address, address, addresses) {
		struct endpoint at = { *address, node->port };
		enum reach reach = try_at(locator, member, &at, ask);

		if (reach == REACH_ANSWERING && !pending) {
			move_to(locator, member, at);
			return true;
		}
		pending |= reach == REACH_UNTRIED;
	}

	/* A node that does not answer us may still answer clients, so pick its likeliest address.
	 */
	const GArray *likeliest = candidates->of_host->len ? candidates->of_host : addresses;
	bool no_choice = addresses->len == 1 && !candidates->pending;

	if (addresses->len && (no_choice || !pending) && !is_at_candidate(node, addresses))
		move_to(locator, member,
			(struct endpoint){ g_array_index(likeliest, struct address, 0),
					   node->port });
	return no_choice || !pending;
}

/* Answering if the member answers at the listed host, and untried while it is being dialled there.
 */
static enum reach reach_at_host(const struct locator *locator, const struct member *member,
				const struct candidates *candidates)
{
	const struct redis_node *node = &member->node;

	if (member->answering)
		return is_at_candidate(node, candidates->of_host) ? REACH_ANSWERING : REACH_SILENT;
	EACH_ELEMENT(struct address, address, candidates->of_host) {
		struct endpoint at = { *address, node->port };

		if (reach_at(locator, member, &at) != REACH_SILENT)
			return reach_at(locator, member, &at);
	}
	return candidates->pending ? REACH_UNTRIED : REACH_SILENT;
}

bool locate(struct locator *locator, struct member *member, bool ask, GError **error)
{
	const struct redis_node *node = &member->node;
	enum reach reach = reach_at(locator, member, &node->at);
	struct candidates candidates =
		candidates_of(locator, node, reach == REACH_ANSWERING, error);
	/* An address from a saved topology is tried too, even while names are being looked up. */
	bool stays = reach != REACH_SILENT && node_has_address(node) &&
		     (candidates.pending || is_at_candidate(node, candidates.addresses));
	bool chosen = stays || search(locator, member, &candidates, ask);

	if (stays)
		try_at(locator, member, &node->at, ask);
	member->answering = reach_at(locator, member, &node->at) == REACH_ANSWERING;
	member->reach = reach_at_host(locator, member, &candidates);
	g_array_unref(candidates.addresses);
	return chosen;
}

bool locate_seed(struct locator *locator, const struct seed *seed, GError **error)
{
	const struct resolution *found = resolve(locator, seed->host, false, error);

	EACH_ELEMENT(struct address, address, found->addresses)
		contact_ask(contacts_want(locator->contacts,
					  &(struct endpoint){ *address, seed->port }),
			    (const char *const[]){ seed->host, nullptr });
	return !found->pending;
}
