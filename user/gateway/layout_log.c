#include "gateway/layout_log.h"

#include "base/log.h"

static const struct redis_node *find_node(const struct topology *topology, const char *id)
{
	for (uint32_t i = 0; i < topology->node_count; i++)
		if (!strcmp(topology->nodes[i].id, id))
			return &topology->nodes[i];
	return nullptr;
}

static const char *role_of(const struct redis_node *node)
{
	return node->primary ? "primary" : "replica";
}

static void log_node(const struct redis_node *old, const struct redis_node *node)
{
	struct shown name = show_node(node);

	if (!old) {
		log_info("layout: %s has joined as a %s", name.text, role_of(node));
		return;
	}
	if (!endpoint_same(&old->at, &node->at))
		log_info("layout: %s has moved to %s", show_node(old).text, name.text);
	if (old->primary != node->primary)
		log_info("layout: %s is now a %s", name.text, role_of(node));
	if (node->failed && !old->failed)
		log_warning("layout: %s has failed", name.text);
	else if (old->failed && !node->failed)
		log_info("layout: %s is back", name.text);
}

static bool is_same_node(const struct redis_node *a, const struct redis_node *b)
{
	return a && b ? !strcmp(a->id, b->id) : a == b;
}

static struct shown show_owner(const struct redis_node *owner)
{
	return owner ? show_node(owner) : (struct shown){ "no node" };
}

/* Each pair of nodes is reported at the first slot that moved between them. */
static void log_slots(const struct topology *before, const struct topology *after)
{
	bool reported[SLOT_COUNT] = { false };

	for (uint32_t first = 0; first < SLOT_COUNT; first++) {
		const struct redis_node *from = topology_owner(before, first);
		const struct redis_node *to = topology_owner(after, first);
		uint32_t moved = 0;

		if (reported[first] || is_same_node(from, to))
			continue;
		for (uint32_t slot = first; slot < SLOT_COUNT; slot++)
			if (topology_owner(before, slot) == from &&
			    topology_owner(after, slot) == to) {
				reported[slot] = true;
				moved++;
			}
		if (moved == 1)
			log_info("layout: slot %u went from %s to %s", first, show_owner(from).text,
				 show_owner(to).text);
		else
			log_info("layout: %u slots went from %s to %s", moved,
				 show_owner(from).text, show_owner(to).text);
	}
}

void log_layout_change(const struct topology *before, const struct topology *after)
{
	for (uint32_t i = 0; i < after->node_count; i++)
		log_node(find_node(before, after->nodes[i].id), &after->nodes[i]);
	for (uint32_t i = 0; i < before->node_count; i++)
		if (!find_node(after, before->nodes[i].id))
			log_info("layout: %s has left", show_node(&before->nodes[i]).text);
	log_slots(before, after);
}
