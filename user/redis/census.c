#include "redis/census.h"

#include <stdlib.h>

/* How long the views must agree before a failed node counts as recovered, an unlisted node is
 * forgotten, or unknown nodes at the seeds' addresses are accepted as the cluster. */
enum { RECOVERED_AFTER = 600, FORGOTTEN_AFTER = 1500, REPLACED_AFTER = 2000 };

enum { FIELD_ID, FIELD_ADDRESS, FIELD_FLAGS, FIELD_EPOCH = 6, FIELD_SLOTS = 8 };

/* One line of a view. */
struct node_line {
	struct redis_node node;
	char *slots, *moves;
	bool first_hand;
	bool suspected; /* the node that sent the view cannot reach it */
};

static void line_free(void *data)
{
	struct node_line *line = data;

	g_free(line->slots);
	g_free(line->moves);
	g_free(line);
}

static void member_free(void *data)
{
	struct member *member = data;

	g_free(member->own_address);
	g_free(member->slots);
	g_free(member->moves);
	g_free(member);
}

static struct member *add_member(struct census *census, const struct redis_node *node, int64_t now)
{
	struct member *member =
		NEW(struct member, *node, .slots = g_strdup(""), .doubted = true, .listed_at = now);

	g_ptr_array_add(census->members, member);
	g_hash_table_insert(census->by_id, member->node.id, member);
	census->changed = true;
	return member;
}

/* Saved nodes claim nothing: a slot stays with its owner until someone claims it. */
struct census *census_new(struct topology *saved, int64_t now)
{
	struct census *census = g_new0(struct census, 1);

	census->members = g_ptr_array_new_with_free_func(member_free);
	census->by_id = g_hash_table_new(g_str_hash, g_str_equal);
	census->topology = saved ? topology_ref(saved) : nullptr;
	census->heard_at = now;
	for (uint32_t i = 0; saved && i < saved->node_count; i++)
		add_member(census, &saved->nodes[i], now)->vouched = true;
	return census;
}

void census_free(struct census *census)
{
	g_hash_table_unref(census->by_id);
	g_ptr_array_unref(census->members);
	topology_unref(census->topology);
	g_free(census);
}

/* "ip:port@bus[,hostname[,more]]". A node that has met no other does not know its own address. */
static bool parse_address(const char *field, const struct address *own, struct redis_node *node)
{
	g_auto(GStrv) parts = g_strsplit_set(field, "@,", 4);
	char *colon = parts[0] ? strrchr(parts[0], ':') : nullptr;
	uint64_t port;

	if (!colon || !parse_number(colon + 1, 1, UINT16_MAX, &port, nullptr))
		return false;
	*colon = '\0';
	if (!g_str_is_ascii(parts[0]) || (!own && !*parts[0]))
		return false;
	g_strlcpy(node->host, *parts[0] ? parts[0] : show_address(own).text, sizeof(node->host));
	node->port = port;
	if (parts[1] && parts[2] && g_str_is_ascii(parts[2]))
		g_strlcpy(node->hostname, parts[2], sizeof(node->hostname));
	return true;
}

/* nullptr for a line that names no usable node. */
static struct node_line *parse_line(const char *line, const struct address *source)
{
	g_auto(GStrv) fields = g_strsplit(line, " ", FIELD_SLOTS + 1);
	struct node_line listed = { 0 };

	if (g_strv_length(fields) < FIELD_SLOTS || !g_str_is_ascii(fields[FIELD_ID]))
		return nullptr;

	g_auto(GStrv) words = g_strsplit(fields[FIELD_FLAGS], ",", -1);
	const char *const *flags = (const char *const *)words;
	const char *slots = fields[FIELD_SLOTS] ? fields[FIELD_SLOTS] : "";

	listed.first_hand = g_strv_contains(flags, "myself");
	listed.node.primary = g_strv_contains(flags, "master");
	listed.node.failed = g_strv_contains(flags, "fail");
	listed.suspected = listed.node.failed || g_strv_contains(flags, "fail?");
	if (g_strv_contains(flags, "handshake") || g_strv_contains(flags, "noaddr") ||
	    !parse_address(fields[FIELD_ADDRESS], listed.first_hand ? source : nullptr,
			   &listed.node) ||
	    !parse_number(fields[FIELD_EPOCH], 0, INT64_MAX, &listed.node.epoch, nullptr))
		return nullptr;
	g_strlcpy(listed.node.id, fields[FIELD_ID], sizeof(listed.node.id));
	/* In a node's own line, slots on their way in or out follow in brackets. */
	listed.slots = g_strchomp(g_strndup(slots, strcspn(slots, "[")));
	listed.moves = g_strdup(slots + strcspn(slots, "["));
	return g_memdup2(&listed, sizeof(listed));
}

static GPtrArray *parse_view(const char *text, const struct address *source)
{
	GPtrArray *view = g_ptr_array_new_with_free_func(line_free);
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

	for (char **line = lines; *line && view->len < SLOT_COUNT; line++) {
		struct node_line *listed = parse_line(*line, source);

		if (listed)
			g_ptr_array_add(view, listed);
	}
	return view;
}

static bool same_claim(const struct member *a, const struct node_line *b)
{
	return a->node.epoch == b->node.epoch && a->node.primary == b->node.primary &&
	       !strcmp(a->slots, b->slots) && !strcmp(a->node.hostname, b->node.hostname);
}

static void take_claim(struct census *census, struct member *member, const struct node_line *listed)
{
	member->node.epoch = listed->node.epoch;
	member->node.primary = listed->node.primary;
	g_strlcpy(member->node.hostname, listed->node.hostname, HOSTNAME_SIZE);
	member->first_hand = listed->first_hand;
	g_free(member->slots);
	member->slots = g_strdup(listed->slots);
	census->changed = true;
}

static void take_health(struct census *census, struct member *member, bool failed, int64_t now)
{
	if (failed)
		member->failed_at = now;
	else if (now - member->failed_at < RECOVERED_AFTER)
		return;
	census->changed |= member->node.failed != failed;
	member->node.failed = failed;
}

static bool same_address(const struct redis_node *a, const struct redis_node *b)
{
	return a->port == b->port && !strcmp(a->host, b->host);
}

static void take_address(struct census *census, struct member *member,
			 const struct node_line *listed)
{
	if (same_address(&member->node, &listed->node))
		return;
	g_strlcpy(member->node.host, listed->node.host, HOSTNAME_SIZE);
	member->node.port = listed->node.port;
	member->reach = REACH_UNTRIED;
	member->doubted = census->changed = true;
}

/* What a node lists as its own address may be stale, so we follow it only when it changes. */
static void weigh_own_address(struct census *census, struct member *member,
			      const struct node_line *listed, bool alone)
{
	char *address = g_strdup_printf("%s:%u", listed->node.host, listed->node.port);

	if (member->own_address ? strcmp(member->own_address, address) != 0
				: alone && member->reach != REACH_ANSWERING)
		take_address(census, member, listed);
	g_free(member->own_address);
	member->own_address = address;
}

/* Nodes learn of another's new address at different times. So we keep an address at which the
 * member answers, and also a listed one until we have tried it. */
static void weigh_listed_address(struct census *census, struct member *member,
				 const struct node_line *listed)
{
	bool stays = member->reach == REACH_ANSWERING ||
		     (member->vouched && (member->reach == REACH_UNTRIED || listed->suspected));

	if (!stays)
		take_address(census, member, listed);
	member->vouched |= same_address(&member->node, &listed->node);
}

static void take_settings(struct census *census, struct member *member,
			  const struct node_line *listed)
{
	const char *moves = census->endpoint_type == ENDPOINT_UNKNOWN ? listed->moves : nullptr;

	census->changed |= member->node.endpoint_type != census->endpoint_type ||
			   g_strcmp0(member->moves, moves);
	member->node.endpoint_type = census->endpoint_type;
	g_free(member->moves);
	member->moves = g_strdup(moves);
}

static struct member *take_line(struct census *census, const struct node_line *listed, bool alone,
				int64_t now)
{
	struct member *member = g_hash_table_lookup(census->by_id, listed->node.id);

	if (!member)
		member = add_member(census, &listed->node, now);

	bool differs = !same_claim(member, listed);

	if (listed->first_hand) {
		if (differs || !member->first_hand)
			take_claim(census, member, listed);
		weigh_own_address(census, member, listed, alone);
		take_settings(census, member, listed);
		member->answering = true;
		return member;
	}
	if (differs && listed->node.epoch >= member->node.epoch + member->answering)
		take_claim(census, member, listed);
	weigh_listed_address(census, member, listed);
	member->doubted |= differs;
	member->listed_at = now;
	take_health(census, member, listed->node.failed, now);
	return member;
}

static void forget_unlisted(struct census *census, const struct member *sender, int64_t before)
{
	for (guint i = census->members->len; i--;) {
		struct member *member = census->members->pdata[i];

		if (member == sender || member->listed_at >= before)
			continue;
		g_hash_table_remove(census->by_id, member->node.id);
		g_ptr_array_remove_index(census->members, i);
		census->changed = true;
	}
}

/* An address may pass to a node that was reset, or to one of another cluster. */
static bool check_view(struct census *census, const GPtrArray *view, int64_t now, GError **error)
{
	bool has_sender = false, has_slots = false, known = !census->members->len;

	EACH_POINTER(const struct node_line, listed, view) {
		has_sender |= listed->first_hand;
		has_slots |= *listed->slots != '\0';
		known |= g_hash_table_contains(census->by_id, listed->node.id);
	}
	if (!has_sender)
		return fail(error, "its reply to CLUSTER NODES makes no sense");
	if (!has_slots)
		return fail(error, "its cluster has no slots; run `redis-cli --cluster create`");
	if (!known && now - census->heard_at < REPLACED_AFTER)
		return fail(error, "it belongs to another cluster");
	if (!known)
		forget_unlisted(census, nullptr, INT64_MAX);
	return true;
}

struct member *census_add_view(struct census *census, const char *text,
			       const struct address *source, enum endpoint_type type, int64_t now,
			       GError **error)
{
	g_autoptr(GPtrArray) view = parse_view(text, source);
	struct member *sender = nullptr;

	if (!check_view(census, view, now, error))
		return nullptr;
	census->endpoint_type = type;
	EACH_POINTER(const struct node_line, listed, view) {
		struct member *member = take_line(census, listed, view->len == 1, now);

		if (listed->first_hand)
			sender = member;
	}
	forget_unlisted(census, sender, now - FORGOTTEN_AFTER);
	census->heard_at = now;
	return sender;
}

static int by_address(const void *a, const void *b)
{
	const struct member *x = *(struct member *const *)a, *y = *(struct member *const *)b;
	int order = endpoint_compare(&x->node.at, &y->node.at);

	return order ? order : strcmp(x->node.id, y->node.id);
}

static void assign_slots(struct topology *topology, uint16_t index, const char *slots)
{
	for (char *end; g_ascii_isdigit(*slots); slots = end + (*end == ' ')) {
		unsigned long slot = strtoul(slots, &end, 10);
		unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : slot;

		for (; slot <= last && slot < SLOT_COUNT; slot++) {
			const struct redis_node *rival = topology_owner(topology, slot);

			if (!rival || rival->epoch < topology->nodes[index].epoch)
				topology->owners[slot] = index;
		}
	}
}

static uint16_t index_of(const struct census *census, const char *id)
{
	guint index;

	return g_ptr_array_find(census->members, g_hash_table_lookup(census->by_id, id), &index)
		       ? index
		       : NO_OWNER;
}

/* A slot on its way out is written "[SLOT->-ID]". */
static void note_importers(const struct census *census, struct topology *topology,
			   const char *moves)
{
	while (moves && (moves = strchr(moves, '['))) {
		char *end;
		unsigned long slot = strtoul(++moves, &end, 10);

		if (slot < SLOT_COUNT && g_str_has_prefix(end, "->-")) {
			g_autofree char *id = g_strndup(end + 3, strcspn(end + 3, "]"));

			topology->importers[slot] = index_of(census, id);
		}
	}
}

/* A slot stays with its last owner while nobody claims it, or only a second-hand report with a
 * lower epoch does. */
static void keep_owners(const struct census *census, struct topology *next)
{
	const struct topology *last = census->topology;
	g_autofree uint16_t *renumbered = g_new(uint16_t, last->node_count);

	for (uint32_t i = 0; i < last->node_count; i++)
		renumbered[i] = index_of(census, last->nodes[i].id);
	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
		uint16_t was = last->owners[slot], is = next->owners[slot];
		const struct member *claimant =
			is == NO_OWNER ? nullptr : census->members->pdata[is];

		if (was == NO_OWNER || renumbered[was] == NO_OWNER)
			continue;
		if (!claimant ||
		    (!claimant->first_hand && claimant->node.epoch < last->nodes[was].epoch))
			next->owners[slot] = renumbered[was];
	}
}

bool census_settle(struct census *census)
{
	if (!census->changed)
		return false;

	struct topology *next = topology_new(census->members->len);
	g_autoptr(Topology) last = census->topology;

	g_ptr_array_sort(census->members, by_address);
	for (guint i = 0; i < census->members->len; i++) {
		const struct member *member = census->members->pdata[i];

		next->nodes[i] = member->node;
		next->nodes[i].failed |= !node_has_address(&member->node);
		assign_slots(next, i, member->slots);
		note_importers(census, next, member->answering ? member->moves : nullptr);
	}
	if (last)
		keep_owners(census, next);
	topology_count_slots(next);
	census->topology = next;
	census->changed = false;
	return !last || !topology_equal(last, next);
}
