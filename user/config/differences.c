#include "config/differences.h"

#include "config/schema.h"

enum { MOST_CHARACTERS = 200, MOST_ITEMS = 3 };

/* As a config has it: empty for the default. */
static char *printed(const struct key *key, const void *object)
{
	GString *text = g_string_new(nullptr);

	if (!key->type->print || !key->type->print(text, key, object))
		g_string_truncate(text, 0);
	return g_string_free(text, false);
}

/* Printing leaves a default out, unless it is asked by a key with another default. */
static char *default_of(const struct key *key, const void *object)
{
	struct key other = *key;
	bool is_number = key->type == &duration_type || key->type->parse == parse_integer;

	other.always = true;
	other.preset = INT64_MIN;
	if (key->type->parse == parse_integer)
		other.type = &number_type;
	if (key->type == &choice_type ||
	    (is_number && (key->preset >= key->least || key->type != other.type)))
		return printed(&other, object);
	if (key->type == &flag_type)
		return g_strdup("false");
	return g_strdup(key->type->list && !key->words ? "none" : "the default");
}

static char *shortened(const char *text)
{
	g_autofree char *start =
		g_utf8_substring(text, 0, MIN(g_utf8_strlen(text, -1), MOST_CHARACTERS));

	return g_strconcat(start, strlen(start) < strlen(text) ? "..." : "", nullptr);
}

static char **items_of(const char *list)
{
	g_autofree char *inside =
		list[0] == '[' ? g_strndup(list + 1, strlen(list) - 2) : g_strdup("");

	return g_strsplit(inside, ", ", -1);
}

/* Names the first few of the items that `others` lacks. */
static void append_missing(GString *phrase, const char *verb, char **items, char **others)
{
	g_autoptr(GHashTable) present = g_hash_table_new(g_str_hash, g_str_equal);
	unsigned count = 0;

	for (; *others; others++)
		g_hash_table_add(present, *others);
	for (; *items; items++)
		if (!g_hash_table_contains(present, *items) && count++ < MOST_ITEMS)
			g_string_append_printf(phrase, ", %s%s", count == 1 ? verb : "", *items);
	if (count > MOST_ITEMS)
		g_string_append_printf(phrase, " and %u more", count - MOST_ITEMS);
}

static char *phrase_of(const char *name, const char *old, const char *new)
{
	GString *phrase = g_string_new(nullptr);

	if ((old[0] == '[' && strlen(old) > MOST_CHARACTERS) ||
	    (new[0] == '[' && strlen(new) > MOST_CHARACTERS)) {
		g_auto(GStrv) before = items_of(old);
		g_auto(GStrv) after = items_of(new);

		g_string_printf(phrase, "`%s` from %u to %u items", name, g_strv_length(before),
				g_strv_length(after));
		append_missing(phrase, "adding ", after, before);
		append_missing(phrase, "removing ", before, after);
	} else {
		g_autofree char *before = shortened(old), *after = shortened(new);

		g_string_printf(phrase, "`%s` from %s to %s", name, before, after);
	}
	return g_string_free(phrase, false);
}

/* Checks of different kinds have no settings in common, so they are shown whole. */
static bool has_parts(const struct key *key, const void *old, const void *new)
{
	return key->type == &map_type ||
	       (key->type == &health_type &&
		FIELD(struct health, key, old).kind == FIELD(struct health, key, new).kind);
}

/* Shapes nest two deep. NOLINTNEXTLINE(misc-no-recursion) */
static GPtrArray *add_differences(GPtrArray *phrases, const char *parent, const struct shape *shape,
				  const char *old, const char *new)
{
	for (const struct key *key = shape->keys; key->name; key++) {
		g_autofree char *before = printed(key, old), *after = printed(key, new);

		if (!strcmp(before, after))
			continue;

		g_autofree char *name =
			parent ? g_strjoin(": ", parent, key->name, nullptr) : g_strdup(key->name);
		g_autofree char *preset =
			*before && *after ? nullptr : default_of(key, *before ? new : old);

		if (has_parts(key, old, new))
			add_differences(phrases, name, key->shape, old + key->offset,
					new + key->offset);
		else
			g_ptr_array_add(phrases, phrase_of(name, *before ? before : preset,
							   *after ? after : preset));
	}
	return phrases;
}

static GPtrArray *differences(const struct shape *shape, const void *old, const void *new)
{
	return add_differences(g_ptr_array_new_with_free_func(g_free), nullptr, shape, old, new);
}

GPtrArray *settings_differences(const struct settings *old, const struct settings *new)
{
	return differences(&config_shape, old, new);
}

GPtrArray *pool_differences(const struct pool *old, const struct pool *new)
{
	return differences(&pool_shape, old, new);
}

GPtrArray *backend_differences(const struct backend *old, const struct backend *new)
{
	return differences(&backend_shape, old, new);
}

GPtrArray *service_differences(const struct service *old, const struct service *new)
{
	struct service before = *old, after = *new;

	before.deny = after.deny = (struct prefix_list){ 0 };
	return differences(&service_shape, &before, &after);
}

bool pools_check_alike(const struct pool *a, const struct pool *b)
{
	static const char *const asked_with[] = { "health", "user", "password_file", "tls",
						  nullptr };

	for (const struct key *key = pool_shape.keys; a->digest != b->digest && key->name; key++) {
		if (!g_strv_contains(asked_with, key->name))
			continue;

		g_autofree char *left = printed(key, a), *right = printed(key, b);

		if (strcmp(left, right) != 0)
			return false;
	}
	return true;
}
