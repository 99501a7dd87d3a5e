/* Each part of a config is printed once, when it is made; its digest is a hash of that text. */
#include "config/schema.h"
#include "xxh.h"

/* Whether every YAML reader takes the text as a string, in a block and in brackets. */
static bool is_plain(const char *text)
{
	size_t length = 0, dots = 0;

	for (char c; (c = text[length]); length++) {
		dots += c == '.';
		if (!g_ascii_isalnum(c) && c != '/' && c != '_' &&
		    !(length &&
		      (c == '.' || c == '-' || (c == ':' && dots == 3 && text[length + 1]))))
			return false;
	}
	if (g_ascii_isdigit(text[0]))
		return dots == 3;
	return length > 5 ||
	       (length > 1 && truth_of(text) < 0 && g_ascii_strcasecmp(text, "null") != 0);
}

void print_text(GString *out, const char *text)
{
	if (is_plain(text)) {
		g_string_append(out, text);
		return;
	}
	g_string_append_c(out, '"');
	for (; *text; text = g_utf8_next_char(text)) {
		gunichar c = g_utf8_get_char(text);

		if (c == '"' || c == '\\')
			g_string_append_c(out, '\\');
		if (c == ' ' || (g_unichar_isgraph(c) && !g_unichar_isspace(c)))
			g_string_append_unichar(out, c);
		else
			g_string_append_printf(out, c > 0xffff ? "\\U%08x" : "\\u%04x", c);
	}
	g_string_append_c(out, '"');
}

void print_item(GString *out, size_t index, const char *text)
{
	if (index)
		g_string_truncate(out, out->len - 1);
	g_string_append(out, index ? ", " : "[");
	print_text(out, text);
	g_string_append_c(out, ']');
}

/* Prints the keys that differ from their defaults. False, with nothing printed, if none does. */
static bool print_keys(GString *out, const struct shape *shape, const void *object,
		       const char *opening, const char *separator, const char *closing)
{
	size_t start = out->len;

	for (const struct key *key = shape->keys; key->name; key++) {
		size_t before = out->len;

		if (!key->type->print)
			continue;
		g_string_append(out, before == start ? opening : separator);
		g_string_append(out, key->name);
		g_string_append_c(out, ':');
		g_string_append_c(out, ' ');
		if (!key->type->print(out, key, object))
			g_string_truncate(out, before);
	}
	return out->len > start && g_string_append(out, closing);
}

bool shape_print_inline(GString *out, const struct shape *shape, const void *object)
{
	return print_keys(out, shape, object, "{", ", ", "}");
}

void settings_seal(struct settings *settings)
{
	GString *out = g_string_new(nullptr);

	print_keys(out, &config_shape, settings, "", "\n", "\n");
	settings->text = g_string_free_to_bytes(out);
}

void pool_seal(struct pool *pool)
{
	GString *out = g_string_sized_new(64 + 48 * (size_t)pool->backend_count);
	uint64_t backends = 0;

	print_keys(out, &pool_shape, pool, "  - ", "\n    ", "\n");

	size_t head = out->len;

	pool->follows_dns = pool->checked = false;
	if (pool->backend_count)
		g_string_append(out, "    backends:\n");
	for (uint32_t i = 0; i < pool->backend_count; i++) {
		size_t start = out->len;

		print_keys(out, &backend_shape, &pool->backends[i], "      - {", ", ", "}\n");
		pool->backends[i].digest = XXH3_64bits(out->str + start, out->len - start);
		backends += pool->backends[i].digest;
		pool->follows_dns |= pool->backends[i].query != nullptr;
	}
	pool->digest = XXH3_64bits_withSeed(out->str, head, backends);
	pool->text = g_string_free_to_bytes(out);
}

void service_seal(struct service *service)
{
	GString *out = g_string_sized_new(120);

	print_keys(out, &service_shape, service, "  - ", "\n    ", "\n");
	service->digest = XXH3_64bits(out->str, out->len);
	service->text = g_string_free_to_bytes(out);
}

static void append_bytes(GString *out, GBytes *bytes)
{
	g_string_append_len(out, g_bytes_get_data(bytes, nullptr), (gssize)g_bytes_get_size(bytes));
}

size_t config_print_size(const struct config *config)
{
	size_t size =
		g_bytes_get_size(config->settings->text) + sizeof("\npools: []\n\nservices: []\n");

	EACH_POOL(pool, config)
		size += g_bytes_get_size(pool->text);
	EACH_SERVICE(service, config)
		size += g_bytes_get_size(service->text);
	return size;
}

GBytes *config_print(const struct config *config)
{
	GString *out = g_string_sized_new(config_print_size(config));

	append_bytes(out, config->settings->text);
	g_string_append(out, config->pools->len ? "\npools:\n" : "\npools: []\n");
	EACH_POOL(pool, config)
		append_bytes(out, pool->text);
	g_string_append(out, config->services->len ? "\nservices:\n" : "\nservices: []\n");
	EACH_SERVICE(service, config)
		append_bytes(out, service->text);
	return g_string_free_to_bytes(out);
}
