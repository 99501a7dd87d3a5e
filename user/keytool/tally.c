#include "keytool/tally.h"

#include "redis/key.h"
#include "xxh.h"

struct tally *tally_new(const struct shards *shards)
{
	struct tally *tally = g_malloc0(sizeof(*tally) + shards->count * sizeof(struct node_load));

	tally->shards = shards;
	return tally;
}

void tally_clear(struct tally *tally)
{
	const struct shards *shards = tally->shards;

	memset(tally, 0, sizeof(*tally) + shards->count * sizeof(struct node_load));
	tally->shards = shards;
}

/* A key that is not in the table takes one off the lowest count, and replaces that entry at 0. */
static void count_hot(struct hot *entries, struct word word, bool tagged, uint16_t slot)
{
	uint64_t identity = XXH3_64bits_withSeed(word.text, word.length, tagged);
	struct hot *coldest = entries;

	for (struct hot *hot = entries; hot < entries + HOT_PER_SLOT; hot++) {
		if (hot->count && hot->identity == identity) {
			hot->count++;
			return;
		}
		coldest = hot->count < coldest->count ? hot : coldest;
	}
	if (coldest->count > 1) {
		coldest->count--;
		return;
	}
	*coldest = (struct hot){ 1, identity, word.length, slot, tagged };
	memcpy(coldest->text, word.text, MIN(word.length, HOT_TEXT));
}

static uint16_t count_key(struct tally *tally, struct word key)
{
	struct word tag;
	uint16_t slot = key_slot(key.text, key.length);

	tag.text = key_tag(key.text, key.length, &tag.length);
	tally->tagged += !!tag.text;
	count_hot(tally->hot[slot], tag.text ? tag : key, tag.text, slot);
	return slot;
}

/* Returns whether this is the batch's first key on the node. */
static bool count_load(struct node_load *load, uint64_t batch)
{
	bool first = load->batch != batch;

	load->batch = batch;
	load->batch_keys = first ? 1 : load->batch_keys + 1;
	load->squares += 2 * load->batch_keys - 1;
	load->keys++;
	return first;
}

static void note(struct per_batch *figure, uint32_t value)
{
	figure->total += value;
	figure->most = MAX(figure->most, value);
}

void tally_add(struct tally *tally, const struct batch *batch)
{
	uint32_t slots = 0, nodes = 0;

	if (!batch->count)
		return;
	tally->batches++;
	for (uint32_t i = 0; i < batch->count; i++) {
		uint16_t slot = count_key(tally, batch->keys[i]);
		uint16_t owner = tally->shards->owners[slot];

		slots += tally->slot_batch[slot] != tally->batches;
		tally->slot_batch[slot] = tally->batches;
		if (owner == NO_OWNER)
			tally->unowned++;
		else
			nodes += count_load(&tally->load[owner], tally->batches);
	}
	note(&tally->keys, batch->count);
	note(&tally->slots, slots);
	note(&tally->nodes, nodes);
	tally->crossing += slots > 1 && !batch->splits;
}

static int hottest_first(const void *a, const void *b)
{
	const struct hot *x = *(struct hot *const *)a, *y = *(struct hot *const *)b;

	return x->count != y->count ? (x->count > y->count ? -1 : 1) : (x < y ? -1 : 1);
}

GPtrArray *tally_hottest(const struct tally *tally, uint16_t owner, uint32_t most)
{
	GPtrArray *hottest = g_ptr_array_new();

	for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
		if (owner != NO_OWNER && tally->shards->owners[slot] != owner)
			continue;
		for (int i = 0; i < HOT_PER_SLOT; i++)
			if (tally->hot[slot][i].count > 1)
				g_ptr_array_add(hottest, (void *)&tally->hot[slot][i]);
	}
	g_ptr_array_sort(hottest, hottest_first);
	g_ptr_array_set_size(hottest, (int)MIN(hottest->len, most));
	return hottest;
}

uint16_t tally_busiest(const struct tally *tally)
{
	uint16_t busiest = 0;

	for (uint32_t i = 0; i < tally->shards->count; i++)
		busiest = tally->load[i].keys > tally->load[busiest].keys ? i : busiest;
	return busiest;
}

double tally_load(const struct tally *tally, uint16_t owner)
{
	return (double)tally->load[owner].keys * tally->shards->count / (double)tally->keys.total;
}

char *hot_name(const struct hot *hot)
{
	g_autofree char *text = printable(hot->text, MIN(hot->length, HOT_TEXT));

	return g_strconcat(hot->tagged ? "{" : "", text, hot->length > HOT_TEXT ? "..." : "",
			   hot->tagged ? "}" : "", nullptr);
}
