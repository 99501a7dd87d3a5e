#include "keytool/advice.h"

#include <inttypes.h>
#include <math.h>

/* Batches are scattered above this many slots for each node that they reach. */
#define SCATTERED 1.5

enum { HOTTEST_CHECKED = 10, DEVIATIONS = 2 };

static void G_GNUC_PRINTF(3, 4) say(GArray *advice, const char *topic, const char *format, ...)
{
	g_array_append_vals(advice, &(struct advice){ topic, FORMATTED(format) }, 1);
}

static void forget(void *item)
{
	g_free(((struct advice *)item)->text);
}

static void check_input(GArray *advice, const struct tally *tally, const struct key_reader *reader)
{
	if (2 * reader->lists > tally->batches)
		say(advice, "separators",
		    "Most lines hold commas or semicolons, which were read as part of a key. If "
		    "they separate keys, change them to spaces and run this again.");
	if (tally->unowned)
		say(advice, "unowned",
		    "Keys in slots that no node serves: %" PRIu64
		    ". Run `redis-cli --cluster fix`.",
		    tally->unowned);
	if (tally->crossing + reader->torn_transactions)
		say(advice, "crossslot",
		    "Commands and transactions that need their keys in one slot, and span several: "
		    "%" PRIu64 ". A cluster refuses them with CROSSSLOT, and so does the gateway. "
		    "Give the keys of each the same {tag}.%s",
		    tally->crossing + reader->torn_transactions,
		    reader->torn_transactions
			    ? " For transactions that are only batches, with no WATCH "
			      "and no need to be atomic, give the gateway `--split-transactions`."
			    : "");
}

static void check_trips(GArray *advice, const struct tally *tally)
{
	double slots = (double)tally->slots.total / (double)tally->batches;
	double nodes = (double)tally->nodes.total / (double)tally->batches;

	if (slots > SCATTERED * nodes && tally->slots.total > tally->batches)
		say(advice, "scattered",
		    "A batch spans %.1f slots, and a cluster client makes a round trip for each. "
		    "Send it through `ringlb gateway`, which makes %.1f, in parallel, and needs no "
		    "change of keys. Or put a tag from `ringlb redis tags` before each key, chosen "
		    "by a hash of the whole key, so that a batch has one slot on each node.",
		    slots, nodes);
}

/* Whether a few tags, or a few keys, make up the node's excess. If so, says what to do. */
static bool explain_by_hottest(GArray *advice, const struct tally *tally, uint16_t owner,
			       const char *finding)
{
	g_autoptr(GPtrArray) hottest = tally_hottest(tally, owner, HOTTEST_CHECKED);
	double keys = (double)tally->keys.total, sum = 0;
	double excess = (double)tally->load[owner].keys - keys / tally->shards->count;

	for (guint i = 0; i < hottest->len; i++)
		sum += (double)((const struct hot *)hottest->pdata[i])->count;
	if (2 * sum < excess)
		return false;

	const struct hot *hot = hottest->pdata[0];

	if (!hot->tagged && 4 * (double)hot->count < excess)
		return false;

	g_autofree char *name = hot_name(hot);

	if (hot->tagged)
		say(advice, "hot-tag",
		    "%s Its hottest tag, %s, has %.1f%% of all keys, and a tag cannot be split "
		    "between nodes. Use the tags from `ringlb redis tags` instead, choosing one by "
		    "a hash of the whole key. If they are in use already, make them again for "
		    "these nodes. " SPREAD_READS,
		    finding, name, (double)hot->count / keys * 100);
	else
		say(advice, "hot-key",
		    "%s Its hottest key, %s, has %.1f%% of all uses, and no tag can spread one "
		    "key. Cache it in the client, or keep a copy under each tag from `ringlb redis "
		    "tags`. " SPREAD_READS,
		    finding, name, (double)hot->count / keys * 100);
	return true;
}

static void check_load(GArray *advice, const struct tally *tally)
{
	uint16_t owner = tally_busiest(tally);
	const struct shard *shard = &tally->shards->shard[owner];
	double load = tally_load(tally, owner), count = tally->shards->count;
	double excess = (double)tally->load[owner].keys * (1 - 1 / load);
	double chance = sqrt((double)tally->load[owner].squares / load * (1 - 1 / count));
	g_autofree char *finding = g_strdup_printf(
		"The busiest node (%s) has %.2f times its fair load.", shard->name.text, load);

	if (load <= HOT_LOAD)
		return;
	if (shard->slots * count > HOT_LOAD * SLOT_COUNT &&
	    load * SLOT_COUNT < HOT_LOAD * shard->slots * count)
		say(advice, "uneven-slots",
		    "%s It also has %u of the %d slots; run `redis-cli --cluster rebalance`.",
		    finding, shard->slots, SLOT_COUNT);
	else if (excess < DEVIATIONS * chance)
		say(advice, "small-sample",
		    "%s With so few batches that may be chance; try a longer sample.", finding);
	else if (!explain_by_hottest(advice, tally, owner, finding))
		say(advice, "hot-node",
		    "%s Many warm keys happen to fall on it. If that lasts, move some of its slots "
		    "with `redis-cli "
		    "--cluster reshard`. " SPREAD_READS,
		    finding);
}

GArray *advise(const struct tally *tally, const struct key_reader *reader)
{
	GArray *advice = g_array_new(false, false, sizeof(struct advice));

	g_array_set_clear_func(advice, forget);
	check_input(advice, tally, reader);
	check_trips(advice, tally);
	check_load(advice, tally);
	if (!advice->len)
		say(advice, "fine",
		    "Nothing. A batch takes about one round trip for each node that it needs, and "
		    "no node runs hot.");
	return advice;
}
