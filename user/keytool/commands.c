#include "keytool/commands.h"

#include <stdint.h>

#include "redis_keys.h"

enum { LONGEST_NAME = 24 };

bool word_is(struct word word, const char *text)
{
	return word.length == strlen(text) && !g_ascii_strncasecmp(word.text, text, word.length);
}

static GHashTable *index_positions(void)
{
	GHashTable *index = g_hash_table_new(g_str_hash, g_str_equal);
	struct key_positions *positions;

#define POSITIONS(...)                                                                             \
	positions = g_memdup2(&(struct key_positions){ __VA_ARGS__ }, sizeof(*positions));
#define COMMAND(name) g_hash_table_insert(index, name, positions);
	REDIS_KEY_POSITIONS(POSITIONS, COMMAND)
#undef POSITIONS
#undef COMMAND
	return index;
}

static const struct key_positions *positions_of(struct word command)
{
	static const struct key_positions usual = { 1, 1, 1 };
	static GHashTable *index;
	char name[LONGEST_NAME + 1] = { 0 };

	if (g_once_init_enter(&index))
		g_once_init_leave(&index, index_positions());
	for (size_t i = 0; i < MIN(command.length, LONGEST_NAME); i++)
		name[i] = g_ascii_tolower(command.text[i]);

	const struct key_positions *positions = g_hash_table_lookup(index, name);

	return positions ? positions : &usual;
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
static int further_keys(const struct key_positions *positions, const struct word *words, int count,
			int *first)
{
	if (positions->counted && positions->counted < count) {
		*first = positions->counted + 1;
		return read_count(words[positions->counted],
				  (count - *first) / (1 + positions->pairs));
	}
	if (positions->streams) {
		*first = after(words, count, word_is(words[0], "xread") ? 1 : 4, "streams");
		return (count - *first) / 2;
	}
	if (positions->stores) {
		*first = MIN(after(words, count, positions->stores, "store"),
			     after(words, count, positions->stores, "storedist"));
		return *first < count;
	}
	return 0;
}

/* The commands that gateway/rules.c splits. A condition ties MSETEX's keys together. */
static bool splits(const struct word *words, int count, int options)
{
	static const char *const names[] = { "mget",   "mset",	 "msetex",     "del",
					     "unlink", "exists", "touch",      "sunion",
					     "sinter", "sdiff",	 "sintercard", "zintercard" };

	for (int i = options; word_is(words[0], "msetex") && i < count; i++)
		if (word_is(words[i], "nx") || word_is(words[i], "xx"))
			return false;
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		if (word_is(words[0], names[i]))
			return true;
	return false;
}

bool keep_keys(GArray *words)
{
	struct word *word = (struct word *)words->data;
	const struct key_positions *positions = positions_of(word[0]);
	int count = (int)words->len, kept = 0, first = 0;
	int last = positions->last < 0 ? count + positions->last : MIN(positions->last, count - 1);
	int further = further_keys(positions, word, count, &first);
	bool may_split = splits(word, count, first + 2 * further);

	for (int i = positions->first; positions->step && i <= last; i += positions->step)
		word[kept++] = word[i];
	for (int i = 0; i < further; i++)
		word[kept++] = word[first + i * (1 + positions->pairs)];
	g_array_set_size(words, kept);
	return may_split;
}
