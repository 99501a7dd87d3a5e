#include "backends/last_hops.h"

#include <net/ethernet.h>

#include "backends/routing.h"

enum { MOST_ROUTERS = 64, MOST_SENDERS = 4096, LOOKUPS_PER_SENDER = 2 };

struct router {
	const struct hop *hop;	 /* to one of its clients; holding it keeps its MAC address fresh */
	uint8_t known[ETH_ALEN]; /* its MAC address in the entries, or zeroes */
	uint8_t latest[ETH_ALEN]; /* as the pass began */
	bool ipv6;
};

/* A neighbour that clients' packets come from: a router, or a client on the link. */
struct sender_seen {
	uint64_t key;
	struct address client; /* whose route was looked up last */
	unsigned lookups;
	bool in_pass;
};

struct last_hops {
	struct backends *backends;
	struct router routers[MOST_ROUTERS];
	size_t count;
	bool any_moved;
	GHashTable *senders;
};

struct last_hops *last_hops_new(struct backends *backends)
{
	return NEW(struct last_hops, backends,
		   .senders = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, nullptr));
}

static void forget_routers(struct last_hops *self)
{
	while (self->count)
		network_release(self->backends->network, self->routers[--self->count].hop);
	g_hash_table_remove_all(self->senders);
}

void last_hops_free(struct last_hops *self)
{
	forget_routers(self);
	g_hash_table_unref(self->senders);
	g_free(self);
}

static bool is_followed(const struct last_hops *self, const struct hop *hop)
{
	EACH_OF(router, self->routers, self->count)
		if (router->hop->link == hop->link && address_equal(&router->hop->via, &hop->via))
			return true;
	return false;
}

static void know_mac(struct router *router)
{
	memcpy(router->known, router->hop->mac, ETH_ALEN);
	memcpy(router->latest, router->hop->mac, ETH_ALEN);
}

static void follow(struct last_hops *self, const struct hop *hop, bool ipv6)
{
	struct router *router = &self->routers[self->count++];

	*router = (struct router){ hop, .ipv6 = ipv6 };
	know_mac(router);
}

/* The default routers are followed before any client comes. */
static void follow_default_routers(struct last_hops *self)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		struct address nowhere = address_nowhere(ipv6);

		follow(self, routing_hold_client(self->backends, &nowhere), ipv6);
	}
}

static bool is_router(const struct hop *hop)
{
	return hop->state == HOP_READY && !hop->on_link;
}

bool last_hops_review(struct last_hops *self)
{
	static const uint8_t unknown[ETH_ALEN];
	bool moved = false;

	for (struct router *router = self->routers; router < self->routers + self->count;
	     router++) {
		if (!is_router(router->hop))
			continue;
		if (!memcmp(router->latest, unknown, ETH_ALEN))
			know_mac(router);
		moved |= memcmp(router->latest, router->hop->mac, ETH_ALEN) != 0;
	}
	return moved;
}

void last_hops_begin(struct last_hops *self)
{
	if (!table_live(self->backends->interfaces->dataplane, TABLE_NAT)->array_count)
		forget_routers(self);
	else if (!self->count && self->backends->live->config)
		follow_default_routers(self);
	self->any_moved = false;
	for (struct router *router = self->routers; router < self->routers + self->count;
	     router++) {
		if (is_router(router->hop))
			memcpy(router->latest, router->hop->mac, ETH_ALEN);
		self->any_moved |= memcmp(router->known, router->latest, ETH_ALEN) != 0;
	}
}

/* A router may be a client too, so one client on the link does not prove that there is no router.
 */
static void learn(struct last_hops *self, const struct entry *entry)
{
	uint64_t key = entry->last_hop.word ^ (uint64_t)entry->flow.ipv6 << 55;
	struct sender_seen *seen = g_hash_table_lookup(self->senders, &key);

	if (!seen) {
		if (g_hash_table_size(self->senders) == MOST_SENDERS)
			return;
		g_hash_table_add(self->senders, seen = NEW(struct sender_seen, key));
	}
	seen->in_pass = true;
	if (seen->lookups == LOOKUPS_PER_SENDER || self->count == MOST_ROUTERS ||
	    address_equal(&seen->client, &entry->flow.source))
		return;
	seen->lookups++;
	seen->client = entry->flow.source;

	const struct hop *hop = routing_hold_client(self->backends, &seen->client);

	if (hop->on_link || hop->state == HOP_NO_ROUTE || is_followed(self, hop))
		network_release(self->backends->network, hop);
	else
		follow(self, hop, entry->flow.ipv6);
}

void last_hops_visit(struct last_hops *self, const struct table_walk *walk)
{
	const struct entry *entry = &walk->entry;

	if (!self->count)
		return;
	learn(self, entry);
	EACH_OF(router, self->routers, self->any_moved ? self->count : 0) {
		union last_hop moved = entry->last_hop;

		if (router->ipv6 != entry->flow.ipv6 ||
		    memcmp(router->known, moved.mac, ETH_ALEN) != 0)
			continue;
		memcpy(moved.mac, router->latest, ETH_ALEN);
		__sync_bool_compare_and_swap(&walk->live->last_hop.word, entry->last_hop.word,
					     moved.word);
	}
}

static gboolean is_gone(void *key, void *value, void *unused)
{
	struct sender_seen *seen = key;
	bool gone = !seen->in_pass;

	seen->in_pass = false;
	return gone;
}

void last_hops_end(struct last_hops *self)
{
	for (struct router *router = self->routers; router < self->routers + self->count; router++)
		memcpy(router->known, router->latest, ETH_ALEN);
	g_hash_table_foreach_remove(self->senders, is_gone, nullptr);
}
