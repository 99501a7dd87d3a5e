/* From a file to a checked config, with a line number on every error. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/schema.h"
#include "config/validate.h"

static const struct node *item_at(const struct node *list, uint32_t index)
{
	struct cursor items = node_items(list);
	const struct node *item = cursor_next(&items);

	while (index--)
		item = cursor_next(&items);
	return item ? item : list;
}

/* Stops at the nearest node that is written, since a key may have taken its default. */
static const struct node *locate(const struct node *root, const struct location *where)
{
	const struct node *section = node_lookup(root, where->section ? where->section : "pools");
	const struct node *item = item_at(section, where->index);
	const struct node *value = where->key ? node_lookup(item, where->key) : nullptr;

	return value ? item_at(value, where->item) : item;
}

static bool read_config(struct reader *reader)
{
	const struct node *root = document_root(reader->document);
	struct config *config = reader->config;
	struct location where = { 0 };

	shape_preset(&config_shape, config->settings);
	if (!shape_read(reader, &config_shape, root, config->settings))
		return false;
	settings_seal(config->settings);
	if (config_validate(config, &where, reader->error))
		return true;
	reader->at = locate(root, &where);
	return false;
}

/* Errors quote the bad value and end up in logs, so hide a value like USER:PASSWORD@HOST. */
static void hide_login(const struct reader *reader)
{
	const char *colon = reader->at->text ? strchr(reader->at->text, ':') : nullptr;

	if (!colon || !strchr(colon, '@'))
		return;
	g_clear_error(reader->error);
	fail(reader->error, "the value seems to hold a password, so it is not shown; leave out "
			    "the part up to the @, and use `password_file` for Redis");
}

static bool fail_too_large(const char *name, GError **error)
{
	return fail(error, "%s: the file is over the limit of %d MiB; is it a config?", name,
		    MAX_CONFIG_BYTES >> 20);
}

/* Parts that are recalled add to these sums unchecked. */
static bool is_within_limits(const struct reader *reader)
{
	return reader->backends <= MAX_BACKENDS && reader->listeners <= MAX_LISTENERS &&
	       reader->allowed <= MAX_ALLOWED && reader->denied <= MAX_DENIED;
}

static struct config *parse(struct config_memo *memo, const char *name, GBytes *bytes, bool cuts,
			    GError **error)
{
	g_autoptr(Config) config = config_new(nullptr);
	g_autoptr(GString) text = memo_begin(memo, name, bytes, cuts);
	struct document document;
	struct reader reader = { &document, config, memo, error };
	bool good = document_parse(&document, name, text->str, text->len, error);

	if (good && !(good = read_config(&reader))) {
		hide_login(&reader);
		g_prefix_error(error, "%s:%u: %s%s", name, reader.at->line,
			       reader.key ? reader.key : "", reader.key ? ": " : "");
	}
	document_clear(&document);
	if (!good || !memo_is_complete(memo) || !is_within_limits(&reader))
		return nullptr;
	memo_keep(memo);
	return g_steal_pointer(&config);
}

struct config *config_parse_next(struct config_memo *memo, const char *name, GBytes *text,
				 GError **error)
{
	if (g_bytes_get_size(text) > MAX_CONFIG_BYTES) {
		fail_too_large(name, error);
		return nullptr;
	}

	struct config *config = parse(memo, name, text, true, error);

	/* Only the whole text says for sure whether something is wrong, and on which line. */
	if (config || !memo_has_cuts(memo))
		return config;
	g_clear_error(error);
	return parse(memo, name, text, false, error);
}

struct config *config_parse(const char *name, const char *text, size_t size, GError **error)
{
	g_autoptr(GBytes) bytes = g_bytes_new_static(text, size);
	g_autoptr(ConfigMemo) memo = config_memo_new();

	return config_parse_next(memo, name, bytes, error);
}

/* A pipe has no size to ask for, so the limit applies as it is read. */
static bool read_all(int file, const char *path, GByteArray *bytes, GError **error)
{
	struct stat status;
	guint8 block[1 << 16];
	ssize_t size;

	if (!fstat(file, &status) && status.st_size > MAX_CONFIG_BYTES)
		return fail_too_large(path, error);
	while ((size = TEMP_FAILURE_RETRY(read(file, block, sizeof(block)))) > 0) {
		if (bytes->len + size > MAX_CONFIG_BYTES)
			return fail_too_large(path, error);
		g_byte_array_append(bytes, block, size);
	}
	return !size || fail(error, "cannot read %s: %m", path);
}

GBytes *config_read_file(const char *path, GError **error)
{
	auto_close int file =
		strcmp(path, "-") ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
	g_autoptr(GByteArray) bytes = g_byte_array_sized_new(1);

	if (file < 0)
		return fail_null(error, "cannot open %s: %m", path);
	return read_all(file, path, bytes, error)
		       ? g_byte_array_free_to_bytes(g_steal_pointer(&bytes))
		       : nullptr;
}

struct config *config_load(const char *path, GError **error)
{
	g_autoptr(GBytes) bytes = config_read_file(path, error);

	if (!bytes)
		return nullptr;
	return config_parse(path, g_bytes_get_data(bytes, nullptr), g_bytes_get_size(bytes), error);
}
