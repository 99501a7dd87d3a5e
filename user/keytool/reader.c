#include "keytool/reader.h"

#include "redis/key.h"

/* What a transaction holds in place of a slot. */
enum { NO_KEY_YET = SLOT_COUNT, TORN };

struct key_reader *key_reader_new(void)
{
	struct key_reader *reader = g_new0(struct key_reader, 1);

	reader->words = g_array_new(false, false, sizeof(struct word));
	reader->transactions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	return reader;
}

void key_reader_free(struct key_reader *reader)
{
	g_array_unref(reader->words);
	g_hash_table_unref(reader->transactions);
	g_free(reader);
}

static inline bool is_blank(char c)
{
	return c == ' ' || c == '\t';
}

/* Reads what follows a backslash, as redis-cli does. */
static char unescape(char **at, const char *end)
{
	static const char letters[] = "nrtba", meanings[] = "\n\r\t\b\a";
	char *p = (*at)++;
	const char *letter = *p ? strchr(letters, *p) : nullptr;

	if (*p == 'x' && end - p > 2 && g_ascii_isxdigit(p[1]) && g_ascii_isxdigit(p[2])) {
		*at += 2;
		return (char)(g_ascii_xdigit_value(p[1]) << 4 | g_ascii_xdigit_value(p[2]));
	}
	return letter ? meanings[letter - letters] : *p;
}

/* Returns what follows the closing quote, or nullptr. */
static char *read_quoted(char *at, const char *end, struct word *word)
{
	char quote = *at, *out = at++;

	word->text = out;
	while (at < end && *at != quote) {
		char c = *at++;

		if (c == '\\' && at < end && (quote == '"' || *at == quote))
			c = unescape(&at, end);
		*out++ = c;
	}
	word->length = out - word->text;
	return at < end ? at + 1 : nullptr;
}

static bool split_words(char *at, const char *end, GArray *words, GError **error)
{
	g_array_set_size(words, 0);
	for (;;) {
		while (at < end && is_blank(*at))
			at++;
		if (at == end)
			return true;

		struct word word = { at };

		if (*at == '"' || *at == '\'') {
			at = read_quoted(at, end, &word);
			if (!at)
				return fail(error, "key %u opens a quote and never closes it",
					    words->len + 1);
			if (at < end && !is_blank(*at))
				return fail(error,
					    "key %u has text after its closing quote; separate "
					    "keys with spaces",
					    words->len + 1);
		} else {
			while (at < end && !is_blank(*at))
				at++;
			word.length = at - word.text;
		}
		g_array_append_val(words, word);
	}
}

/* In `1700000000.123456 [0 192.0.2.1:50000] "GET" "key"`, finds the client and ends it with a NUL.
 * Returns the command, or nullptr for any other kind of line. What comes before the time, such as a
 * file's name from grep, is passed over. */
static char *read_monitor_prefix(char *at, const char *end, const char **client)
{
	char *open = memchr(at, '[', end - at);

	while (open && !(open - at >= 2 && end - open > 1 && open[-1] == ' ' &&
			 g_ascii_isdigit(open[-2]) && g_ascii_isdigit(open[1])))
		open = memchr(open + 1, '[', end - open - 1);

	char *close = open ? memmem(open, end - open, "] \"", 3) : nullptr;
	const char *space = close ? memchr(open, ' ', close - open) : nullptr;

	if (!space)
		return nullptr;
	*close = '\0';
	*client = space + 1;
	return close + 2;
}

/* The commands of a transaction are valid one by one, but fail together unless they share a slot.
 */
static void follow_transaction(struct key_reader *reader, const char *client, struct word command,
			       const struct batch *batch)
{
	uint32_t *slot = g_hash_table_lookup(reader->transactions, client);

	if (word_is(command, "multi"))
		g_hash_table_insert(reader->transactions, g_strdup(client),
				    g_memdup2(&(uint32_t){ NO_KEY_YET }, sizeof(uint32_t)));
	else if (word_is(command, "exec") || word_is(command, "discard"))
		g_hash_table_remove(reader->transactions, client);
	for (uint32_t i = 0; slot && i < batch->count && *slot != TORN; i++) {
		uint32_t own = key_slot(batch->keys[i].text, batch->keys[i].length);

		*slot = *slot == NO_KEY_YET || *slot == own ? own : TORN;
		reader->torn_transactions += *slot == TORN;
	}
}

static struct batch batch_of(const GArray *words, bool splits)
{
	return (struct batch){ (const struct word *)words->data, words->len, splits };
}

static void read_command(struct key_reader *reader, const char *client, char *at, const char *end,
			 struct batch *batch)
{
	/* A script's own calls make no round trip, and its keys came with EVAL. */
	if (!strcmp(client, "lua"))
		return;
	if (!split_words(at, end, reader->words, nullptr)) {
		reader->skipped++;
		return;
	}
	struct word command = g_array_index(reader->words, struct word, 0);
	bool splits = keep_keys(reader->words);

	*batch = batch_of(reader->words, splits);
	follow_transaction(reader, client, command, batch);
}

/* People paste the command along with its keys, and with it those that carry passwords. */
static bool is_pasted_command(const GArray *words)
{
	static const char *const names[][2] = {
		{ "mget" },	     { "mset" },	   { "get" },	     { "set" },
		{ "del" },	     { "unlink" },	   { "exists" },     { "touch" },
		{ "auth" },	     { "migrate" },	   { "hello", "2" }, { "hello", "3" },
		{ "config", "set" }, { "acl", "setuser" },
	};
	const struct word *word = (const struct word *)words->data;

	for (size_t i = 0; words->len > 1 && i < G_N_ELEMENTS(names); i++)
		if (word_is(word[0], names[i][0]) &&
		    (!names[i][1] || word_is(word[1], names[i][1])))
			return true;
	return false;
}

static bool looks_like_list(struct word word)
{
	return memchr(word.text, ',', word.length) || memchr(word.text, ';', word.length);
}

static bool read_keys(struct key_reader *reader, char *text, size_t length, struct batch *batch,
		      GError **error)
{
	if (memchr(text, '\0', length))
		return fail(error, "a NUL byte; save the file as UTF-8 text, and write a binary "
				   "key as \"a\\x00b\"");
	if (memchr(text, '\r', length))
		return fail(error, "a carriage return inside the line; end lines with LF or CRLF");
	if (!split_words(text, text + length, reader->words, error))
		return false;
	if (is_pasted_command(reader->words))
		keep_keys(reader->words);
	*batch = batch_of(reader->words, true);
	reader->lists += batch->count && looks_like_list(batch->keys[0]);
	return true;
}

bool key_reader_line(struct key_reader *reader, char *text, size_t length, struct batch *batch,
		     GError **error)
{
	const char *client = "";

	*batch = (struct batch){ 0 };
	for (; length && is_blank(*text); length--)
		text++;
	while (length && g_ascii_isspace(text[length - 1]))
		length--;

	struct word line = { text, length };
	bool comment = length && *text == '#' && (length == 1 || is_blank(text[1]));
	char *command = read_monitor_prefix(text, text + length, &client);

	if (!length || comment || word_is(line, "OK") || word_is(line, "+OK"))
		return true;
	if (!command && !reader->monitor)
		return read_keys(reader, text, length, batch, error);
	reader->monitor = true;
	if (command)
		read_command(reader, client, command, text + length, batch);
	else
		reader->skipped++;
	return true;
}
