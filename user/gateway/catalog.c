#include "gateway/catalog.h"

#include <errno.h>

#include "gateway/command_numbers.h"
#include "gateway/routes.h"
#include "redis/key.h"
#include "redis/query.h"

enum { NODES_TO_TRY = 4 };
enum {
	AT_NAME,
	AT_ARITY,
	AT_FLAGS,
	AT_FIRST_KEY,
	AT_CATEGORIES = 6,
	AT_TIPS,
	AT_SPECS,
	AT_SUBCOMMANDS
};

static int32_t integer(const redisReply *reply)
{
	return reply ? (int32_t)CLAMP(reply->integer, -MAX_ARGUMENTS, MAX_ARGUMENTS) : 0;
}

static bool lists(const redisReply *list, const char *word)
{
	for (size_t i = 0; reply_element(list, i); i++)
		if (!g_strcmp0(reply_element(list, i)->str, word))
			return true;
	return false;
}

static const char *tip(const redisReply *tips, const char *prefix)
{
	for (size_t i = 0; reply_element(tips, i); i++) {
		const char *text = reply_element(tips, i)->str;

		if (text && g_str_has_prefix(text, prefix))
			return text + strlen(prefix);
	}
	return nullptr;
}

static struct key_rule read_key_rule(const redisReply *command, size_t index)
{
	const redisReply *spec = reply_element(reply_element(command, AT_SPECS), index);
	const redisReply *begin = reply_field(reply_field(spec, "begin_search"), "spec");
	const redisReply *find = reply_field(reply_field(spec, "find_keys"), "spec");
	const redisReply *keyword = reply_field(begin, "keyword");
	struct key_rule rule = {
		.start = integer(reply_field(begin, keyword ? "startfrom" : "index")),
		.keyword = keyword ? g_strdup(keyword->str) : nullptr,
		.counted = reply_field(find, "keynumidx"),
		.count_at = integer(reply_field(find, "keynumidx")),
		.first_at = integer(reply_field(find, "firstkey")),
		.step = MAX(integer(reply_field(find, "keystep")), 1),
		.last = integer(reply_field(find, "lastkey")),
		.share = integer(reply_field(find, "limit")),
	};

	if (!rule.start && !index)
		rule.start = integer(reply_element(command, AT_FIRST_KEY));
	return rule;
}

static void spec_free(void *data)
{
	struct command_spec *spec = data;

	g_free(spec->name);
	g_free(spec->keys.keyword);
	for (size_t i = 0; i < G_N_ELEMENTS(spec->other_keys); i++)
		g_free(spec->other_keys[i].keyword);
	g_free(spec);
}

static struct command_spec *add_spec(struct catalog *catalog, const char *name, int32_t arity)
{
	struct command_spec *spec = g_new(struct command_spec, 1);

	*spec = (struct command_spec){ g_ascii_strdown(name, -1), strlen(name), .arity = arity };
	spec->flags = strchr(name, '|') ? COMMAND_IS_SUBCOMMAND : 0;
	spec->number = command_number(spec->name);
	g_ptr_array_add(catalog->specs, spec);
	return spec;
}

static void add_command(struct catalog *catalog, const redisReply *command)
{
	const redisReply *name = reply_element(command, AT_NAME);
	const redisReply *flags = reply_element(command, AT_FLAGS);
	const redisReply *categories = reply_element(command, AT_CATEGORIES);
	const redisReply *tips = reply_element(command, AT_TIPS);

	if (!name || !name->str)
		return;

	struct command_spec *spec =
		add_spec(catalog, name->str, integer(reply_element(command, AT_ARITY)));
	const struct traits traits = {
		.request_policy = tip(tips, "request_policy:"),
		.response_policy = tip(tips, "response_policy:"),
		.private = lists(flags, "admin") || lists(categories, "@connection") ||
			   lists(categories, "@dangerous"),
	};

	spec->keys = read_key_rule(command, 0);
	for (size_t i = 0; i < G_N_ELEMENTS(spec->other_keys); i++)
		spec->other_keys[i] = read_key_rule(command, i + 1);
	if (lists(flags, "readonly"))
		spec->flags |= COMMAND_READS;
	if (lists(flags, "blocking") || lists(categories, "@blocking"))
		spec->flags |= COMMAND_BLOCKS;
	if (reply_element(reply_element(command, AT_SPECS), 1) ||
	    (lists(flags, "movablekeys") && !spec->keys.counted && !spec->keys.keyword))
		spec->flags |= COMMAND_OTHER_KEYS;
	if (reply_element(reply_element(command, AT_SUBCOMMANDS), 0))
		spec->flags |= COMMAND_SUBCOMMANDS;
	/* Valkey can be set to call itself Redis 7.2. */
	if (!strcmp(spec->name, "msetex") && (g_strcmp0(catalog->server, "redis") != 0 ||
					      g_str_has_prefix(catalog->version ?: "", "7.")))
		spec->flags |= COMMAND_UNROUTED;
	catalog->classify(spec, &traits);
}

/* Hashes only the length and three letters, which is distinct enough and needs no loop. */
static uint32_t hash_name(const char *name, size_t length)
{
	const uint8_t *bytes = (const uint8_t *)name;
	uint32_t letters = length ? bytes[0] << 16 | bytes[length / 2] << 8 | bytes[length - 1] : 0;

	return ((letters | 0x202020) + (uint32_t)(length << 24)) * 0x9e3779b1 >> 16;
}

static bool is_named(const struct command_spec *spec, const char *name, size_t length)
{
	if (spec->length != length)
		return false;
	for (size_t i = 0; i < length; i++)
		if (spec->name[i] != (g_ascii_isupper(name[i]) ? name[i] | 0x20 : name[i]))
			return false;
	return true;
}

static const struct command_spec **place_of(const struct catalog *catalog, const char *name,
					    size_t length)
{
	uint32_t at = hash_name(name, length) & catalog->mask;

	while (catalog->table[at] && !is_named(catalog->table[at], name, length))
		at = (at + 1) & catalog->mask;
	return &catalog->table[at];
}

static struct catalog *catalog_new(const redisReply *hello, const redisReply *commands,
				   classifier *classify)
{
	struct catalog *catalog = g_atomic_rc_box_new0(struct catalog);
	const redisReply *command;

	catalog->classify = classify;
	catalog->server = g_strdup(reply_field(hello, "server")->str);
	catalog->version = g_strdup(reply_field(hello, "version")->str);
	catalog->specs = g_ptr_array_new_with_free_func(spec_free);
	/* Clients send this before they know the version, and Redis 7.0 lacks it. */
	catalog->classify(add_spec(catalog, "client|setinfo", 4), &(struct traits){ 0 });
	catalog->classify(add_spec(catalog, "ringlb", 2), &(struct traits){ 0 });
	for (size_t i = 0; (command = reply_element(commands, i)); i++) {
		const redisReply *subcommands = reply_element(command, AT_SUBCOMMANDS);

		add_command(catalog, command);
		for (size_t j = 0; reply_element(subcommands, j); j++)
			add_command(catalog, reply_element(subcommands, j));
	}
	catalog->mask = (4U << g_bit_storage(catalog->specs->len)) - 1;
	catalog->table = g_new0(const struct command_spec *, catalog->mask + 1);
	for (guint i = 0; i < catalog->specs->len; i++) {
		const struct command_spec *spec = catalog->specs->pdata[i];

		*place_of(catalog, spec->name, spec->length) = spec;
	}
	return catalog;
}

static struct catalog *fetch_from(const struct redis_node *node,
				  const struct credentials *credentials, classifier *classify,
				  GError **error)
{
	g_autoptr(Querier) redis = query_connect(&node->at, NODE_NAMES(node), credentials, error);
	g_autoptr(redisReply) hello = redis ? query(redis, "HELLO 2", error) : nullptr;
	g_autoptr(redisReply) commands = hello ? query(redis, "COMMAND", error) : nullptr;

	if (commands && reply_field(hello, "server") && reply_field(hello, "version") &&
	    reply_element(reply_element(commands, 0), AT_SUBCOMMANDS))
		return catalog_new(hello, commands, classify);
	if (commands)
		fail(error, "it is too old; the gateway needs Redis 7.0 or later, or Valkey");
	(*error)->code = commands || g_str_has_prefix((*error)->message, "NOPERM") ||
					 g_str_has_prefix((*error)->message, "ERR unknown command")
				 ? EACCES
				 : EAGAIN;
	return nullptr;
}

struct catalog *catalog_fetch(const struct topology *topology,
			      const struct credentials *credentials, classifier *classify,
			      GError **error)
{
	g_autoptr(GError) last = nullptr;

	for (uint32_t i = 0, tried = 0; i < topology->node_count && tried < NODES_TO_TRY; i++) {
		const struct redis_node *node = &topology->nodes[i];

		if (node->failed)
			continue;
		tried++;
		g_clear_error(&last);

		struct catalog *catalog = fetch_from(node, credentials, classify, &last);

		if (catalog)
			return catalog;
		g_prefix_error(&last, "%s: ", show_endpoint(&node->at).text);
	}
	errno = last ? last->code : EAGAIN;
	fail(error, "cannot read the list of commands (the user needs +command): %s",
	     last ? last->message : "every node has failed");
	return nullptr;
}

struct catalog *catalog_ref(struct catalog *catalog)
{
	return g_atomic_rc_box_acquire(catalog);
}

static void catalog_clear(void *data)
{
	struct catalog *catalog = data;

	g_free(catalog->server);
	g_free(catalog->version);
	g_free(catalog->table);
	g_ptr_array_unref(catalog->specs);
}

void catalog_unref(struct catalog *catalog)
{
	if (catalog)
		g_atomic_rc_box_release_full(catalog, catalog_clear);
}

static const struct command_spec *find_subcommand(const struct catalog *catalog,
						  const struct command_spec *spec, struct text word)
{
	size_t length = spec->length + 1 + word.size;
	char name[MAX_COMMAND_NAME];

	if (length > sizeof(name))
		return nullptr;
	memcpy(name, spec->name, spec->length);
	name[spec->length] = '|';
	memcpy(name + spec->length + 1, word.data, word.size);
	return *place_of(catalog, name, length);
}

const struct command_spec *catalog_find(const struct catalog *catalog, struct text name,
					const struct redis_call *call)
{
	const struct command_spec *spec =
		name.size <= MAX_COMMAND_NAME ? *place_of(catalog, name.data, name.size) : nullptr;

	/* "client|id" as one word names nothing. */
	if (!spec || spec->flags & COMMAND_IS_SUBCOMMAND)
		return nullptr;
	if (!(spec->flags & COMMAND_SUBCOMMANDS) || !call || call->count < 2)
		return spec;

	const struct command_spec *subcommand =
		find_subcommand(catalog, spec, call_argument(call, 1));

	return subcommand ? subcommand : spec;
}

/* A negative start searches backwards from the end. */
static int64_t after_keyword(const struct key_rule *rule, const struct redis_call *call)
{
	int64_t step = rule->start > 0 ? 1 : -1;

	for (int64_t at = rule->start + (step > 0 ? 0 : (int64_t)call->count);
	     at > 0 && at < call->count; at += step)
		if (text_is(call_argument(call, at), rule->keyword))
			return at + 1;
	return 0;
}

static uint16_t slot_at(const struct redis_call *call, int64_t index)
{
	struct text key = call_argument(call, index);

	return key_slot(key.data, key.size);
}

/* The place of a rule's first key, or 0. If the keys are counted, it sets `number`. */
INLINE int64_t first_key(const struct key_rule *rule, const struct redis_call *call,
			 uint64_t *number)
{
	int64_t first = rule->keyword ? after_keyword(rule, call) : rule->start;

	if (first > 0 && rule->counted) {
		int64_t at = first + rule->count_at;

		if (at <= 0 || at >= call->count ||
		    !text_to_number(call_argument(call, at), number) || !*number)
			return 0;
		first += rule->first_at;
	}
	return first > 0 && first < call->count ? first : 0;
}

/* Whether the rule finds a key in another slot than `slot`, which it sets if that is NO_SLOT. */
static bool strays(const struct key_rule *rule, const struct redis_call *call, uint16_t *slot)
{
	uint64_t number = UINT64_MAX;
	int64_t first = first_key(rule, call, &number), end = call->count;

	if (!rule->counted && rule->last >= 0)
		end = MIN(end, first + rule->last + 1);
	else if (!rule->counted)
		end = first + (end - first) / MAX(rule->share, 1) + rule->last + 1;
	for (int64_t at = first; first && at < end && number--; at += rule->step) {
		uint16_t own = slot_at(call, at);

		if (*slot != NO_SLOT && own != *slot)
			return true;
		*slot = own;
	}
	return false;
}

struct keys_found find_keys(const struct command_spec *spec, const struct redis_call *call)
{
	const struct key_rule *rule = &spec->keys;
	uint64_t number = 1;
	int64_t first = first_key(rule, call, &number);

	if (!first)
		return (struct keys_found){ NO_SLOT };

	struct keys_found found = { slot_at(call, first),
				    number > 1 || spec->flags & COMMAND_OTHER_KEYS ||
					    (rule->last && first + 1 < call->count) };

	if (number > 1)
		found.scattered = strays(rule, call, &(uint16_t){ found.slot });
	return found;
}

bool keys_are_scattered(const struct command_spec *spec, const struct redis_call *call)
{
	uint16_t slot = NO_SLOT;
	bool scattered = strays(&spec->keys, call, &slot);

	for (size_t i = 0; i < G_N_ELEMENTS(spec->other_keys) && !scattered; i++)
		scattered = strays(&spec->other_keys[i], call, &slot);
	return scattered;
}
