#include "gateway/info.h"

#include <math.h>

struct info_field {
	char *name, *value;
};

struct info_section {
	char *title; /* such as "# Memory" */
	GPtrArray *fields;
	GHashTable *by_name; /* the first field of each name */
};

enum combination { KEEP_FIRST, ADD, KEEP_LARGEST, KEEP_SMALLEST, ADD_UNLESS_ZERO };

/* The first row that matches "SECTION/field" decides. Fields of other sections describe one server,
 * and come from the first node to answer. */
static const struct {
	const char *pattern;
	enum combination how;
} combinations[] = {
	{ "Server/uptime_*", KEEP_LARGEST },
	{ "Memory/maxmemory", ADD_UNLESS_ZERO }, /* 0 is no limit */
	{ "Memory/total_system_memory", KEEP_LARGEST },
	{ "Memory/*_time", KEEP_LARGEST },
	{ "Persistence/rdb_changes_since_last_save", ADD },
	{ "Persistence/rdb_last_save_time", KEEP_SMALLEST },
	{ "Persistence/*", KEEP_LARGEST },
	{ "Latencystats/*", KEEP_LARGEST },
	{ "*_ratio", KEEP_LARGEST },
	{ "*_perc", KEEP_LARGEST },
	{ "*_max*", KEEP_LARGEST },
	{ "Stats/*_usec", KEEP_LARGEST },
	{ "Stats/avg_*_length", KEEP_LARGEST },
	{ "Clients/*", ADD },
	{ "Memory/*", ADD },
	{ "Stats/*", ADD },
	{ "CPU/*", ADD },
	{ "Commandstats/*", ADD },
	{ "Errorstats/*", ADD },
	{ "Keyspace/*", ADD },
	{ "Keysizes/*", ADD },
};

static enum combination combination_for(const struct info_section *section, const char *name)
{
	g_autofree char *path = g_strconcat(section->title + strlen("# "), "/", name, nullptr);

	for (size_t i = 0; i < G_N_ELEMENTS(combinations); i++)
		if (g_pattern_match_simple(combinations[i].pattern, path))
			return combinations[i].how;
	return KEEP_FIRST;
}

/* A long double holds any 64-bit counter exactly. */
static bool read_number(const char *text, long double *number)
{
	char *end;

	*number = strtold(text, &end);
	return end != text && !*end && isfinite(*number);
}

static char *combine_scalars(const char *a, const char *b, enum combination how)
{
	const char *point = strchr(a, '.');
	long double x, y;

	if (!read_number(a, &x) || !read_number(b, &y))
		return g_strdup(strcmp(b, "err") ? a : b);
	if (how == KEEP_LARGEST || how == KEEP_SMALLEST)
		return g_strdup((x < y) == (how == KEEP_LARGEST) ? b : a);
	return g_strdup_printf("%.*Lf", point ? (int)strlen(point + 1) : 0,
			       how == ADD_UNLESS_ZERO && (x == 0 || y == 0) ? 0 : x + y);
}

/* The place of "name=" in a list such as { "keys=3", "expires=0" }, or nullptr. */
static char **find_item(char **items, const char *name, size_t length)
{
	for (; *items; items++)
		if (!strncmp(*items, name, length) && (*items)[length] == '=')
			return items;
	return nullptr;
}

static double item_number(char **items, const char *name)
{
	char **item = find_item(items, name, strlen(name));

	return item ? g_ascii_strtod(strchr(*item, '=') + 1, nullptr) : 0;
}

/* The mean of two nodes' means, each over its own count. */
static double weighted_mean(char **a, char **b, const char *mean, const char *count)
{
	double x = item_number(a, count), y = item_number(b, count);

	return (item_number(a, mean) * x + item_number(b, mean) * y) / MAX(x + y, 1);
}

static char *combine_item(const char *item, char **a, char **b, enum combination how)
{
	size_t length = strcspn(item, "=");
	char **other = item[length] ? find_item(b, item, length) : nullptr;

	if (g_str_has_prefix(item, "avg_ttl="))
		return g_strdup_printf("avg_ttl=%.0f", weighted_mean(a, b, "avg_ttl", "expires"));
	if (g_str_has_prefix(item, "usec_per_call="))
		return g_strdup_printf("usec_per_call=%.2f",
				       weighted_mean(a, b, "usec_per_call", "calls"));
	if (!other)
		return g_strdup(item);

	g_autofree char *name = g_strndup(item, length);
	g_autofree char *value = combine_scalars(item + length + 1, *other + length + 1,
						 strstr(name, "_max") ? KEEP_LARGEST : how);

	return g_strconcat(name, "=", value, nullptr);
}

/* For values such as "keys=3,expires=0". */
static char *combine_lists(const char *first, const char *second, enum combination how)
{
	g_auto(GStrv) a = g_strsplit(first, ",", -1);
	g_auto(GStrv) b = g_strsplit(second, ",", -1);
	g_autoptr(GPtrArray) items = g_ptr_array_new_with_free_func(g_free);

	for (char **item = a; *item; item++)
		g_ptr_array_add(items, combine_item(*item, a, b, how));
	for (char **item = b; *item; item++)
		if (!find_item(a, *item, strcspn(*item, "=")))
			g_ptr_array_add(items, g_strdup(*item));
	g_ptr_array_add(items, nullptr);
	return g_strjoinv(",", (char **)items->pdata);
}

static void field_free(void *data)
{
	struct info_field *field = data;

	g_free(field->name);
	g_free(field->value);
	g_free(field);
}

static void add_field(struct info_section *section, const char *name, const char *value,
		      bool first_node)
{
	struct info_field *field = g_hash_table_lookup(section->by_name, name);
	enum combination how = first_node ? KEEP_FIRST : combination_for(section, name);

	if (first_node || (!field && how != KEEP_FIRST)) {
		field = g_new(struct info_field, 1);
		*field = (struct info_field){ g_strdup(name), g_strdup(value) };
		g_ptr_array_add(section->fields, field);
		g_hash_table_insert(section->by_name, field->name, field);
	} else if (how != KEEP_FIRST) {
		g_autofree char *earlier = field->value;

		field->value = strchr(earlier, '=') ? combine_lists(earlier, value, how)
						    : combine_scalars(earlier, value, how);
	}
}

static void section_free(void *data)
{
	struct info_section *section = data;

	g_hash_table_unref(section->by_name);
	g_ptr_array_unref(section->fields);
	g_free(section->title);
	g_free(section);
}

static struct info_section *section_called(GPtrArray *sections, const char *title)
{
	struct info_section *section;

	for (guint i = 0; i < sections->len; i++) {
		section = sections->pdata[i];
		if (!strcmp(section->title, title))
			return section;
	}
	section = g_new(struct info_section, 1);
	*section =
		(struct info_section){ g_strdup(title), g_ptr_array_new_with_free_func(field_free),
				       g_hash_table_new(g_str_hash, g_str_equal) };
	g_ptr_array_add(sections, section);
	return section;
}

static void add_report(GPtrArray *sections, struct token report, bool first_node)
{
	size_t format = report.type == '=' ? MIN(strlen("txt:"), report.text.size) : 0;
	g_autofree char *text = g_strndup(report.text.data ? report.text.data + format : "",
					  report.text.size - format);
	g_auto(GStrv) lines = g_strsplit(text, "\r\n", -1);
	struct info_section *section = nullptr;

	for (char **line = lines; *line; line++) {
		char *colon = strchr(*line, ':');

		if (g_str_has_prefix(*line, "# ")) {
			section = section_called(sections, *line);
		} else if (section && colon) {
			*colon = '\0';
			add_field(section, *line, colon + 1, first_node);
		}
	}
}

/* In the form that Redis uses, such as 1.50M. */
static char *human_bytes(double bytes)
{
	const char *unit = "BKMGTP";

	for (; bytes >= 1024 && unit[1]; unit++)
		bytes /= 1024;
	return g_strdup_printf("%.*f%c", *unit == 'B' ? 0 : 2, bytes, *unit);
}

/* What the gateway says in place of the nodes, or nullptr. Libraries choose how to behave by the
 * mode, and one that chose cluster would refuse to send an MGET over several slots. */
static char *own_value(const struct info_section *section, const char *name,
		       const struct client *client)
{
	const struct shared_state *shared = client->worker->shared;

	if (!strcmp(name, "redis_mode") || !strcmp(name, "server_mode"))
		return g_strdup(server_mode(shared->options));
	if (!strcmp(name, "cluster_enabled"))
		return g_strdup_printf("%d", shared->options->cluster_mode);
	if (!strcmp(name, "run_id"))
		return g_strdup(shared->id);
	if (!strcmp(name, "tcp_port"))
		return g_strdup_printf("%u", stream_endpoint(&client->stream, false).port);
	if (!strcmp(name, "connected_clients"))
		return g_strdup_printf("%u", (unsigned)shared->clients);
	if (!strcmp(name, "maxclients"))
		return g_strdup_printf("%u", shared->budget.max_clients);
	if (!g_str_has_suffix(name, "_human"))
		return nullptr;

	g_autofree char *plain = g_strndup(name, strlen(name) - strlen("_human"));
	const struct info_field *field = g_hash_table_lookup(section->by_name, plain);

	return field ? human_bytes(g_ascii_strtod(field->value, nullptr)) : nullptr;
}

static void write_section(GString *report, const struct info_section *section,
			  const struct client *client, uint32_t answers)
{
	g_string_append_printf(report, "%s%s\r\n", report->len ? "\r\n" : "", section->title);
	for (guint i = 0; i < section->fields->len; i++) {
		const struct info_field *field = section->fields->pdata[i];
		g_autofree char *own = own_value(section, field->name, client);

		g_string_append_printf(report, "%s:%s\r\n", field->name, own ? own : field->value);
	}
	if (!strcmp(section->title, "# Server"))
		g_string_append_printf(report,
				       "ringlb_version:%s\r\nringlb_primaries:%u\r\n"
				       "ringlb_primaries_counted:%u\r\n",
				       RINGLB_VERSION, client->worker->routes.primary_count,
				       answers);
}

void put_info(struct buffer *out, const struct client *client, struct text replies)
{
	g_autoptr(GPtrArray) sections = g_ptr_array_new_with_free_func(section_free);
	g_autoptr(GString) report = g_string_new(nullptr);
	uint32_t answers = 0;

	for (struct token token; (token = token_next(&replies)).type; answers++)
		add_report(sections, token, !answers);
	for (guint i = 0; i < sections->len; i++)
		write_section(report, sections->pdata[i], client, answers);
	put_report(out, report->str, client->login->resp3);
}
