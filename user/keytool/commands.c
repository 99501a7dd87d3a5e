#include "keytool/commands.h"

#include <stdint.h>

enum { LAST = -1, LONGEST_NAME = 24 };

struct layout {
	const char *names;
	int first, last, step; /* a run of keys; a negative `last` counts from the end */
	int counted;	       /* the argument that says how many keys follow it */
	bool splits, streams;
	bool pairs; /* a value follows each counted key */
	int stores; /* the first argument that may be STORE, with a key after it */
};

static const struct layout layouts[] = {
	{ "mget del unlink exists touch", 1, LAST, 1, .splits = true },
	{ "mset", 1, LAST, 2, .splits = true },
	{ "msetnx", 1, LAST, 2 },
	{ "watch sdiff sdiffstore sinter sinterstore sunion sunionstore pfcount pfmerge ssubscribe "
	  "sunsubscribe",
	  1, LAST, 1 },
	{ "blpop brpop bzpopmin bzpopmax", 1, LAST - 1, 1 },
	{ "rename renamenx copy smove lmove blmove rpoplpush brpoplpush lcs zrangestore "
	  "geosearchstore",
	  1, 2, 1 },
	{ "bitop", 2, LAST, 1 },
	{ "object memory xinfo xgroup pfdebug", 2, 2, 1 },
	{ "zunion zinter zdiff zintercard sintercard lmpop zmpop", .counted = 1 },
	{ "msetex", .counted = 1, .pairs = true },
	{ "eval evalsha eval_ro evalsha_ro fcall fcall_ro blmpop bzmpop", .counted = 2 },
	{ "zunionstore zinterstore zdiffstore", 1, 1, 1, .counted = 2 },
	{ "xread xreadgroup", .streams = true },
	{ "sort", 1, 1, 1, .stores = 2 },
	{ "georadiusbymember", 1, 1, 1, .stores = 5 },
	{ "georadius", 1, 1, 1, .stores = 6 },
	/* MIGRATE names keys, but it is the cluster's own traffic. */
	{ "acl asking auth bgrewriteaof bgsave client cluster clusterscan command commandlog "
	  "config "
	  "dbsize debug discard echo exec failover flushall flushdb function hello hotkeys info "
	  "keys "
	  "lastsave latency lolwut migrate module monitor multi pfselftest ping psubscribe psync "
	  "publish pubsub punsubscribe quit randomkey readonly readwrite replconf replicaof reset "
	  "role save scan script select sflush shutdown slaveof slowlog subscribe swapdb sync time "
	  "trimslots unsubscribe unwatch wait waitaof" },
};

bool word_is(struct word word, const char *text)
{
	return word.length == strlen(text) && !g_ascii_strncasecmp(word.text, text, word.length);
}

static GHashTable *index_layouts(void)
{
	GHashTable *index = g_hash_table_new(g_str_hash, g_str_equal);

	for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++) {
		g_autofree char **names = g_strsplit(layouts[i].names, " ", -1);

		for (char **name = names; *name; name++)
			g_hash_table_insert(index, *name, (void *)&layouts[i]);
	}
	return index;
}

static const struct layout *layout_of(struct word command)
{
	static const struct layout usual = { NULL, 1, 1, 1 };
	static GHashTable *index;
	char name[LONGEST_NAME + 1] = { 0 };

	if (g_once_init_enter(&index))
		g_once_init_leave(&index, index_layouts());
	for (size_t i = 0; i < MIN(command.length, LONGEST_NAME); i++)
		name[i] = g_ascii_tolower(command.text[i]);

	const struct layout *layout = g_hash_table_lookup(index, name);

	return layout ? layout : &usual;
}

/* 0 unless it is a number, and no more than `most`. */
static int read_count(struct word word, int most)
{
	int64_t count = 0;

	for (size_t i = 0; i < word.length; i++) {
		count = count * 10 + word.text[i] - '0';
		if (!g_ascii_isdigit(word.text[i]) || count > most)
			return 0;
	}
	return (int)count;
}

/* The argument after a keyword, searching from `from`; `count` if there is none. */
static int after(const struct word *words, int count, int from, const char *keyword)
{
	while (from < count && !word_is(words[from], keyword))
		from++;
	return MIN(from + 1, count);
}

/* Keys that follow the fixed run: from *first, that many. */
static int further_keys(const struct layout *layout, const struct word *words, int count,
			int *first)
{
	if (layout->counted && layout->counted < count) {
		*first = layout->counted + 1;
		return read_count(words[layout->counted], (count - *first) / (1 + layout->pairs));
	}
	if (layout->streams) {
		*first = after(words, count, word_is(words[0], "xread") ? 1 : 4, "streams");
		return (count - *first) / 2;
	}
	if (layout->stores) {
		*first = MIN(after(words, count, layout->stores, "store"),
			     after(words, count, layout->stores, "storedist"));
		return *first < count;
	}
	return 0;
}

bool keep_keys(GArray *words)
{
	struct word *word = (struct word *)words->data;
	const struct layout *layout = layout_of(word[0]);
	int count = (int)words->len, kept = 0, first = 0;
	int last = layout->last < 0 ? count + layout->last : MIN(layout->last, count - 1);
	int further = further_keys(layout, word, count, &first);

	for (int i = layout->first; layout->step && i <= last; i += layout->step)
		word[kept++] = word[i];
	for (int i = 0; i < further; i++)
		word[kept++] = word[first + i * (1 + layout->pairs)];
	g_array_set_size(words, kept);
	return layout->splits;
}
