#include "dataplane/draft.h"

#include <netinet/in.h>

static guint rule_hash(gconstpointer rule)
{
	return XXH3_64bits(rule, sizeof(struct rule));
}

static gboolean rule_same(gconstpointer a, gconstpointer b)
{
	return !memcmp(a, b, sizeof(struct rule));
}

static guint path_hash(gconstpointer path)
{
	return XXH3_64bits(path, sizeof(struct path));
}

static gboolean path_same(gconstpointer a, gconstpointer b)
{
	return !memcmp(a, b, sizeof(struct path));
}

void draft_begin(struct draft *draft, struct root *root, uint32_t listeners)
{
	/* Each listener may bring a VIP. A sparse table keeps most of them in their first slot. */
	uint32_t slots = MIN(1U << g_bit_storage(32 * listeners + 511), LISTENER_SLOTS);

	*draft = (struct draft){ .root = root,
				 .rules = g_hash_table_new(rule_hash, rule_same),
				 .paths = g_hash_table_new(path_hash, path_same),
				 .path_count = 1 };
	root->rule_count = 1;
	root->range_count = 0;
	root->listener_mask = slots - 1;
	memset(root->listeners, 0, slots * sizeof(*root->listeners));
}

bool draft_end(struct draft *draft, GError **error)
{
	g_hash_table_unref(draft->rules);
	g_hash_table_unref(draft->paths);
	return !draft->overflowed ||
	       fail(error, "the config needs more %s than fit in the kernel's tables",
		    draft->overflowed);
}

static bool has_room(struct draft *draft, uint32_t needed, uint32_t room, const char *what)
{
	if (needed > room)
		draft->overflowed = what;
	return needed <= room;
}

uint16_t draft_rule(struct draft *draft, const struct rule *rule)
{
	struct root *root = draft->root;
	struct rule *stored = g_hash_table_lookup(draft->rules, rule);

	if (!stored) {
		if (!has_room(draft, root->rule_count + 1, RULE_SLOTS, "distinct listeners"))
			return NO_RULE;
		stored = &root->rules[root->rule_count++];
		*stored = *rule;
		g_hash_table_add(draft->rules, stored);
	}
	return stored - root->rules;
}

uint16_t draft_path(struct draft *draft, const struct path *path)
{
	struct path *stored = g_hash_table_lookup(draft->paths, path);

	if (!stored) {
		if (!has_room(draft, draft->path_count + 1, PATH_SLOTS,
			      "links and source addresses"))
			return NO_PATH;
		stored = &draft->root->paths[draft->path_count++];
		*stored = *path;
		g_hash_table_add(draft->paths, stored);
	}
	return stored - draft->root->paths;
}

static struct listener_slot *add_slot(struct draft *draft, const struct address *address,
				      uint32_t key)
{
	struct root *root = draft->root;
	uint32_t index = listener_hash(address, address_is_ipv6(address), key);

	for (int i = 0; i < LISTENER_PROBES; i++, index++) {
		struct listener_slot *slot = &root->listeners[index & root->listener_mask];

		if (!slot->key) {
			*slot = (struct listener_slot){ *address, key };
			return slot;
		}
	}
	draft->overflowed = "listeners";
	return nullptr;
}

/* A fragment needs no ports if all of the VIP's services would send it to the same place. */
static bool treats_fragments_alike(const struct rule *a, const struct rule *b)
{
	return steer_modes[b->steer].hashes_headers && !steer_modes[b->steer].hashes_ports &&
	       !forward_modes[b->forward].translates && a->forward == b->forward &&
	       a->port == b->port && a->flags == b->flags && a->inspects == b->inspects &&
	       !memcmp(&a->filter, &b->filter, sizeof(a->filter)) &&
	       !memcmp(&a->ring, &b->ring, sizeof(a->ring)) &&
	       !memcmp(&a->motion, &b->motion, sizeof(a->motion));
}

static void note_on_vip(struct draft *draft, uint8_t protocol, uint16_t rule)
{
	const struct rule *rules = draft->root->rules;
	struct listener_slot *vip = draft->vip;
	bool udp = protocol == IPPROTO_UDP;

	if (!(vip->serves[udp] & VIP_SERVES))
		vip->any_order[udp] = rule;
	vip->serves[udp] |= VIP_SERVES;
	if (!treats_fragments_alike(&rules[vip->any_order[udp]], &rules[rule]))
		vip->any_order[udp] = NO_RULE;
}

void draft_listener(struct draft *draft, const struct listener *listener, uint16_t rule,
		    bool held_by_host)
{
	const struct address *address = &listener->address;
	bool ipv6 = address_is_ipv6(address);

	if (!draft->vip || !address_equal(&draft->vip->address, address)) {
		draft->vip = add_slot(draft, address, listener_key(ipv6, 0, 0));
		if (!draft->vip)
			return;
		draft->vip->first_range = draft->root->range_count;
		memset(draft->vip->serves, held_by_host ? VIP_HELD_BY_HOST : 0,
		       sizeof(draft->vip->serves));
	}
	note_on_vip(draft, listener->protocol, rule);
	if (listener->first == listener->last) {
		struct listener_slot *slot =
			add_slot(draft, address,
				 listener_key(ipv6, listener->protocol, htons(listener->first)));

		if (slot)
			slot->rule = rule;
	} else if (has_room(draft, draft->root->range_count + 1, RANGE_SLOTS, "port ranges")) {
		draft->root->ranges[draft->root->range_count++] =
			(struct port_range){ listener->protocol << 16 | listener->first,
					     listener->last, rule };
		draft->vip->range_count++;
	}
}

void root_each_listener(const struct root *root,
			void (*visit)(const struct listener *listener, uint16_t rule, void *user),
			void *user)
{
	for (uint32_t i = 0; i <= root->listener_mask; i++) {
		const struct listener_slot *slot = &root->listeners[i];
		uint16_t port = ntohs((uint16_t)slot->key);

		if (port)
			visit(&(struct listener){ slot->address, port, port,
						  (uint8_t)(slot->key >> 16) },
			      slot->rule, user);
		for (uint32_t r = 0; r < slot->range_count; r++) {
			const struct port_range *range = &root->ranges[slot->first_range + r];

			visit(&(struct listener){ slot->address, (uint16_t)range->first,
						  range->last_port, range->first >> 16 },
			      range->rule, user);
		}
	}
}
