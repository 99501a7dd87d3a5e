#include "keytool/layout.h"

#include <math.h>

#include "redis/key.h"

static struct shards *shards_new(uint32_t room)
{
	return g_malloc0(sizeof(struct shards) + room * sizeof(struct shard));
}

struct shards *shards_even(uint32_t count)
{
	struct shards *shards = shards_new(count);
	/* In single precision, as redis-cli has it. */
	float each = (float)SLOT_COUNT / (float)count, cursor = 0;
	long first = 0;

	shards->count = count;
	for (uint32_t i = 0; i < count; i++) {
		long most = SLOT_COUNT - (long)(count - i);
		long last = i + 1 == count ? most : CLAMP(lroundf(cursor + each - 1), first, most);

		shards->shard[i].name = show("node %u", i + 1);
		shards->shard[i].slots = last + 1 - first;
		while (first <= last)
			shards->owners[first++] = i;
		cursor += each;
	}
	return shards;
}

struct shards *shards_of(const struct topology *topology)
{
	struct shards *shards = shards_new(topology->node_count);
	g_autofree uint32_t *numbers = g_new0(uint32_t, topology->node_count); /* from 1 */

	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
		uint16_t node = topology->owners[slot];

		shards->owners[slot] = NO_OWNER;
		if (node == NO_OWNER)
			continue;
		if (!numbers[node]) {
			shards->shard[shards->count].name = show_node(&topology->nodes[node]);
			numbers[node] = ++shards->count;
		}
		shards->owners[slot] = numbers[node] - 1;
		shards->shard[numbers[node] - 1].slots++;
	}
	return shards;
}

/* 0 to z, then 00 to zz, and so on. Four characters reach every slot. */
static struct tag nth_tag(uint32_t n)
{
	static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyz";
	struct tag tag = { 0 };
	size_t length = 0;

	for (n++; n; n = (n - 1) / strlen(digits))
		tag.text[length++] = digits[(n - 1) % strlen(digits)];
	tag.slot = key_slot(g_strreverse(tag.text), length);
	return tag;
}

struct tag *shards_tags(const struct shards *shards, uint32_t each, GError **error)
{
	g_autofree uint32_t *seen = g_new0(uint32_t, shards->count);
	g_autofree uint32_t *places = g_new0(uint32_t, SLOT_COUNT);

	EACH_OF(shard, shards->shard, shards->count) {
		if (shard->slots < each)
			return fail_null(
				error,
				"%s has only %u slots, too few for %u tags; lower --per-node",
				shard->name.text, shard->slots, each);
	}
	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
		uint16_t owner = shards->owners[slot];

		if (owner != NO_OWNER)
			places[slot] =
				seen[owner]++ * each / shards->shard[owner].slots * shards->count +
				owner;
	}
	struct tag *tags = g_new0(struct tag, each * shards->count);

	for (uint32_t n = 0, missing = each * shards->count; missing; n++) {
		struct tag tag = nth_tag(n);

		if (shards->owners[tag.slot] != NO_OWNER && !*tags[places[tag.slot]].text) {
			tags[places[tag.slot]] = tag;
			missing--;
		}
	}
	return tags;
}
