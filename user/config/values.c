/* The types of value that any key might have. */
#include <limits.h>

#include "config/schema.h"

bool parse_integer(const char *text, const struct key *key, void *object, GError **error)
{
	/* Tools that keep numbers as floats write 2 as 2.0. */
	g_autofree char *whole =
		g_str_has_suffix(text, ".0") ? g_strndup(text, strlen(text) - 2) : nullptr;
	uint64_t number;

	if (!parse_number(whole ? whole : text, key->least, key->most, &number, error))
		return false;
	FIELD(uint32_t, key, object) = number;
	return true;
}

static bool print_number(GString *out, const struct key *key, const void *object)
{
	uint32_t number = FIELD(uint32_t, key, object);
	char digits[10];
	size_t start = sizeof(digits);

	if (number == key->preset && !key->always)
		return false;
	do
		digits[--start] = (char)('0' + number % 10);
	while (number /= 10);
	g_string_append_len(out, digits + start, (gssize)(sizeof(digits) - start));
	return true;
}

static void preset_number(const struct key *key, void *object)
{
	FIELD(uint32_t, key, object) = key->preset;
}

const struct type number_type = { nullptr, print_number, preset_number, parse_integer };

static bool parse_flag(const char *text, const struct key *key, void *object, GError **error)
{
	FIELD(bool, key, object) = truth_of(text) > 0;
	return truth_of(text) >= 0 ||
	       fail(error, "\"%.80s\" is not known; give true or false", text);
}

static bool print_flag(GString *out, const struct key *key, const void *object)
{
	return FIELD(bool, key, object) && g_string_append(out, "true");
}

const struct type flag_type = { .print = print_flag, .parse = parse_flag };

static bool parse_time(const char *text, const struct key *key, void *object, GError **error)
{
	int64_t *duration = &FIELD(int64_t, key, object);

	if (!parse_duration(text, duration, error))
		return false;
	if (*duration < key->least || *duration > key->most)
		return fail(error, "\"%.80s\" is out of range; give from %s to %s", text,
			    show_duration(key->least).text, show_duration(key->most).text);
	return true;
}

static bool print_duration(GString *out, const struct key *key, const void *object)
{
	int64_t duration = FIELD(int64_t, key, object);

	return duration != key->preset && g_string_append(out, show_duration(duration).text);
}

static void preset_duration(const struct key *key, void *object)
{
	FIELD(int64_t, key, object) = key->preset;
}

const struct type duration_type = { nullptr, print_duration, preset_duration, parse_time };

static bool read_choice(struct reader *reader, const struct key *key, const struct node *node,
			void *object)
{
	int choice = read_word(reader, node, key->words);

	FIELD(unsigned, key, object) = MAX(choice, 0);
	return choice >= 0;
}

static bool print_choice(GString *out, const struct key *key, const void *object)
{
	unsigned choice = FIELD(unsigned, key, object);

	return (choice || key->always) && g_string_append(out, key->words[choice]);
}

const struct type choice_type = { read_choice, print_choice };

bool check_name(const char *text, GError **error)
{
	size_t length = strlen(text);

	if (!length)
		return fail(error, "\"\" is empty; give a name");
	if (length > MAX_NAME_BYTES)
		return fail(error, "\"%.40s...\" is too long; use at most %d bytes", text,
			    MAX_NAME_BYTES);
	if (!g_utf8_validate_len(text, length, nullptr))
		return fail(error, "\"%.80s\" is not UTF-8; convert it", text);
	return true;
}

static bool parse_name(const char *text, const struct key *key, void *object, GError **error)
{
	FIELD(char *, key, object) = g_strdup(text);
	return check_name(text, error);
}

bool print_string(GString *out, const struct key *key, const void *object)
{
	const char *text = FIELD(char *, key, object);

	if (text)
		print_text(out, text);
	return text;
}

const struct type name_type = { .print = print_string, .parse = parse_name };

static bool read_path(struct reader *reader, const struct key *key, const struct node *node,
		      void *object)
{
	const char *text = read_text(reader, node);

	if (!text)
		return false;

	g_autofree char *folder = g_path_get_dirname(reader->document->name);
	g_autofree char *absolute = g_canonicalize_filename(folder, nullptr);
	char *path = g_path_is_absolute(text) ? g_strdup(text)
					      : g_build_filename(absolute, text, nullptr);

	FIELD(char *, key, object) = path;
	if (!*text || strlen(path) >= PATH_MAX || !g_utf8_validate(path, -1, nullptr))
		return fail(reader->error,
			    "\"%.80s\" is not a usable path; write it like /etc/ringlb/redis.pass",
			    text);
	return true;
}

const struct type path_type = { read_path, print_string };

bool check_length(struct reader *reader, const struct node *list, const struct key *key)
{
	uint32_t count = node_items(list).left;

	return count <= key->most ||
	       fail(reader->error, "there are %u, and the limit is %d; remove some", count,
		    (int)key->most);
}

bool read_strings(struct reader *reader, const struct key *key, const struct node *node,
		  void *object, char *(*convert)(const char *text, GError **error))
{
	struct cursor items = node_items(node);

	if (!check_length(reader, node, key))
		return false;
	g_strfreev(FIELD(char **, key, object));

	char **next = FIELD(char **, key, object) = g_new0(char *, items.left + 1);

	for (const struct node *item; (item = cursor_next(&items));) {
		const char *text = read_text(reader, item);

		if (!text || !(*next++ = convert(text, reader->error)))
			return false;
	}
	return true;
}

bool print_strings(GString *out, const struct key *key, const void *object)
{
	char **strings = FIELD(char **, key, object);

	for (size_t i = 0; strings[i]; i++)
		print_item(out, i, strings[i]);
	return strings[0];
}

void preset_strings(const struct key *key, void *object)
{
	FIELD(char **, key, object) = g_new0(char *, 1);
}

static int compare_strings(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

void sort_labels(char **labels)
{
	size_t count = g_strv_length(labels), kept = 0;

	qsort(labels, count, sizeof(*labels), compare_strings);
	for (size_t i = 0; i < count; i++) {
		if (kept && !strcmp(labels[kept - 1], labels[i]))
			g_free(labels[i]);
		else
			labels[kept++] = labels[i];
	}
	labels[kept] = nullptr;
}

/* This is strict because a mistyped label would silently take a backend out of a service. */
bool check_label(const char *text, GError **error)
{
	if (!check_name(text, error))
		return false;
	if (strchr(text, ','))
		return fail(error, "the label \"%.80s\" holds a comma; list several as [one, two]",
			    text);
	if (g_unichar_isspace(g_utf8_get_char(text)) ||
	    g_unichar_isspace(g_utf8_get_char(g_utf8_prev_char(text + strlen(text)))))
		return fail(error, "the label \"%.80s\" starts or ends with a space; remove it",
			    text);
	return true;
}

static char *copy_label(const char *text, GError **error)
{
	return check_label(text, error) ? g_strdup(text) : nullptr;
}

static bool read_labels(struct reader *reader, const struct key *key, const struct node *node,
			void *object)
{
	if (!read_strings(reader, key, node, object, copy_label))
		return false;
	sort_labels(FIELD(char **, key, object));
	return true;
}

const struct type labels_type = { read_labels, print_strings, preset_strings, .list = true };

static bool read_map(struct reader *reader, const struct key *key, const struct node *node,
		     void *object)
{
	return shape_read(reader, key->shape, node, object);
}

static bool print_map(GString *out, const struct key *key, const void *object)
{
	return shape_print_inline(out, key->shape, object);
}

static void preset_map(const struct key *key, void *object)
{
	shape_preset(key->shape, object);
}

const struct type map_type = { read_map, print_map, preset_map };

int truth_of(const char *text)
{
	static const char *const words[] = { "true", "yes", "on", "false", "no", "off", "none" };

	for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
		if (!g_ascii_strcasecmp(text, words[i]))
			return i < 3;
	return -1;
}
