#include "config/to_json.h"

#include "config/document.h"

static json_t *text_to_json(const char *text, const char *key)
{
	static const char *const texts[] = { "name",	"quic_id",    "pool", "user", "labels",
					     "require", "interfaces", "dns",  "host", "body",
					     "send",	"command",    nullptr };
	uint64_t number;

	if (!g_strv_contains(texts, key) && parse_number(text, 0, UINT32_MAX, &number, nullptr))
		return json_integer((json_int_t)number);
	return json_string(text);
}

/* The printed config nests five deep at most. NOLINTNEXTLINE(misc-no-recursion) */
static json_t *node_to_json(const struct node *node, const char *key)
{
	if (node->text)
		return text_to_json(node->text, key);

	json_t *json = node->kind == NODE_LIST ? json_array() : json_object();
	struct cursor children = { node + 1, node->count };

	for (const struct node *child; (child = cursor_next(&children));)
		if (node->kind == NODE_LIST)
			json_array_append_new(json, node_to_json(child, key));
		else
			json_object_set_new(json, child->text,
					    node_to_json(cursor_next(&children), child->text));
	return json;
}

json_t *config_to_json(const struct config *config)
{
	g_autoptr(GBytes) text = config_print(config);
	struct document document;
	json_t *json = nullptr;

	if (document_parse(&document, "", g_bytes_get_data(text, nullptr), g_bytes_get_size(text),
			   nullptr))
		json = node_to_json(document_root(&document), "");
	document_clear(&document);
	return json;
}
