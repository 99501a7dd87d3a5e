/* Walks a document beside the table of keys. */
#include "config/foreign_words.h"
#include "config/schema.h"
#include "config/suggest.h"

enum { MOST_KEYS = 32 };

struct walk {
	struct reader *reader;
	const struct shape *shape;
	void *object;
	struct {
		const struct node *map, *key;
		bool given;
	} seen[MOST_KEYS];
};

/* `name` is in lower case with underscores. */
static bool spells(const char *text, const char *name)
{
	for (; *name; text++, name++)
		if (*text != *name &&
		    (*text == '-' ? '_' : *text | 0x20 * g_ascii_isupper(*text)) != *name)
			return false;
	return !*text;
}

/* Another balancer's word is no misspelling of ours, however close. */
static char *advise(const char *text, const char *const *words, const char *lead_in)
{
	const char *ours = our_word_for(text);

	return ours ? g_strdup_printf("in ringlb that is `%s`", ours)
		    : suggest(text, words, lead_in);
}

const char *read_text(struct reader *reader, const struct node *node)
{
	reader->at = node;
	if (node->kind == NODE_TEXT)
		return node->text;
	if (node->kind == NODE_LIST)
		fail(reader->error,
		     "expected one value, not a list; remove the brackets or dashes, "
		     "or quote the value");
	else if (node->kind == NODE_MAP)
		fail(reader->error, "expected one value, not `key: value` pairs; check the "
				    "indentation, or quote the value");
	else
		fail(reader->error, "the value is missing; give one, or remove the entry");
	return nullptr;
}

int read_word(struct reader *reader, const struct node *node, const char *const *words)
{
	const char *text = read_text(reader, node);

	if (!text)
		return -1;
	for (int i = 0; words[i]; i++)
		if (spells(text, words[i]))
			return i;

	g_autofree char *advice = advise(text, words, "choose from");

	fail(reader->error, "\"%.80s\" is not known; %s", text, advice);
	return -1;
}

static bool fail_unknown(const struct walk *walk, const char *text)
{
	const char *names[MOST_KEYS + 1] = { 0 };

	for (size_t i = 0; walk->shape->keys[i].name; i++)
		names[i] = walk->shape->keys[i].name;

	g_autofree char *advice = advise(text, names, "the keys here are");

	/* With no space after its colon, the password is part of the key. */
	if (!g_ascii_strncasecmp(text, "password", strlen("password")) &&
	    strchr(":=", text[strlen("password")]))
		return fail(walk->reader->error,
			    "a config holds no password; put it in a file, and "
			    "name that in the pool's `password_file`");
	if (!strcmp(text, "<<"))
		return fail(walk->reader->error,
			    "\"<<\" merges maps, once; write <<: *name or <<: [*one, *two]");
	if (strstr(text, "\u00a0"))
		return fail(walk->reader->error,
			    "the key \"%.80s\" holds a no-break space; use plain spaces", text);
	return fail(walk->reader->error, "unknown key \"%.80s\" in %s; %s", text, walk->shape->name,
		    advice);
}

static bool read_pair(const struct node *map, const struct node *name, const struct node *value,
		      void *user)
{
	struct walk *walk = user;
	struct reader *reader = walk->reader;
	const struct key *key = walk->shape->keys;

	reader->at = name;
	reader->key = nullptr;
	if (name->kind != NODE_TEXT)
		return fail(reader->error,
			    "expected a key of %s; put a value that holds brackets "
			    "or colons in quotes",
			    walk->shape->name);
	while (key->name && !spells(name->text, key->name))
		key++;
	if (!key->name)
		return (walk->shape == &config_shape && g_str_has_prefix(name->text, "x-")) ||
		       fail_unknown(walk, name->text);

	typeof(&walk->seen[0]) seen = &walk->seen[key - walk->shape->keys];

	if (seen->map == map && seen->key != name)
		return fail(
			reader->error,
			"duplicate key \"%s\", also on line %u; remove one, or start a new list "
			"item with a dash",
			key->name, seen->key->line);
	if (seen->map)
		return true;
	*seen = (typeof(*seen)){ map, name, value->kind != NODE_NULL };
	if (!seen->given)
		return true;
	reader->at = value;
	reader->key = key->name;
	if (key->type->parse)
		return read_text(reader, value) &&
		       key->type->parse(value->text, key, walk->object, reader->error);
	if (value->kind == NODE_BLANK && !key->type->list)
		return read_text(reader, value);
	return key->type->read(reader, key, value, walk->object);
}

void shape_preset(const struct shape *shape, void *object)
{
	for (const struct key *key = shape->keys; key->name; key++)
		if (key->type->preset)
			key->type->preset(key, object);
}

bool shape_read(struct reader *reader, const struct shape *shape, const struct node *node,
		void *object)
{
	struct walk walk = { reader, shape, object };

	reader->at = node;
	reader->key = nullptr;
	/* A file of plain text is not quoted: it may be the password file, named by mistake. */
	if (node->text && shape == &config_shape)
		return fail(reader->error, "expected the config as `key: value` pairs, such as "
					   "`interfaces: ...`; is this the right file?");
	if (node->kind != NODE_MAP)
		return fail(reader->error,
			    "expected %s as `key: value` pairs, such as `%s: ...`, not %s%.80s%s",
			    shape->name, shape->keys[0].name, node->text ? "\"" : "",
			    node->text ? node->text : "a list", node->text ? "\"" : "");
	if (!node_visit_pairs(node, read_pair, &walk))
		return false;
	reader->at = node;
	reader->key = nullptr;
	for (size_t i = 0; shape->keys[i].name; i++)
		if (shape->keys[i].example && !walk.seen[i].given)
			return fail(reader->error, "%s needs `%s`; add it, as in `%s: %s`",
				    shape->name, shape->keys[i].name, shape->keys[i].name,
				    shape->keys[i].example);
	return true;
}

struct search {
	const char *name;
	const struct node *value;
};

static bool search_pair(const struct node *map, const struct node *name, const struct node *value,
			void *user)
{
	struct search *search = user;

	if (name->kind == NODE_TEXT && spells(name->text, search->name))
		search->value = value;
	return !search->value;
}

const struct node *node_lookup(const struct node *map, const char *key)
{
	struct search search = { key };

	if (map->kind == NODE_MAP)
		node_visit_pairs(map, search_pair, &search);
	return search.value;
}
