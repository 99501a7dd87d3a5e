#include "config/document.h"

#include <stdlib.h>
#include <yaml.h>

#include "config/config.h"

/* libyaml's time grows with the square of the depth and of the number of directives. */
enum { MAX_DEPTH = 32, MAX_DIRECTIVES = 64, MAX_VALUES = 1 << 22 };
enum { ITEM_DEPTH = 2 }; /* under the root and a list */

/* What a node would take with its aliases written out. */
struct extent {
	size_t values, bytes, depth;
};

struct anchor {
	uint32_t node;
	struct extent extent;
};

struct open_node {
	uint32_t node;
	char *anchor;
	struct extent before;
	bool in_brackets;
};

struct builder {
	struct document *document;
	yaml_parser_t parser;
	const char *text;
	size_t size, offset;
	GHashTable *anchors;
	struct open_node open[MAX_DEPTH];
	size_t depth;
	struct extent total; /* its depth is the greatest reached inside the open node */
	uint32_t line;
	struct {
		bool wanted; /* libyaml's marks are places in the text that was given */
		bool open;   /* `place` has been begun, and nothing has ruled it out */
		struct item_place place;
		size_t last_end;	  /* of a value or a bracket, in characters */
		size_t characters, bytes; /* a point in the text, counted both ways */
	} items;
	GError **error;
};

static struct node *node_at(const struct builder *builder, uint32_t index)
{
	return &g_array_index(builder->document->nodes, struct node, index);
}

static int feed(void *user, unsigned char *buffer, size_t room, size_t *size)
{
	struct builder *builder = user;

	*size = MIN(room, builder->size - builder->offset);
	if (*size)
		memcpy(buffer, builder->text + builder->offset, *size);
	builder->offset += *size;
	return builder->total.values || builder->parser.tokens_parsed <= MAX_DIRECTIVES;
}

static const char *advice_on_line(const struct builder *builder, size_t index)
{
	static const char *const signs[][2] = {
		{ "```", "remove the Markdown fence" },
		{ "// ", "start a comment with #" },
		{ "\u00a0", "replace the no-break spaces with plain ones" },
		{ "]:", "put an IPv6 address in quotes, as in \"[2001:db8::1]:80\"" },
		{ "\t", "indent with spaces, not tabs" },
	};
	const char *line = builder->text, *end = line + builder->size, *newline;

	while ((newline = memchr(line, '\n', end - line)) && index--)
		line = newline + 1;
	for (size_t i = 0; i < G_N_ELEMENTS(signs); i++)
		if (memmem(line, (newline ? newline : end) - line, signs[i][0],
			   strlen(signs[i][0])))
			return signs[i][1];
	return nullptr;
}

/* The mistake is often before the place where it shows. */
static const char *syntax_advice(const struct builder *builder)
{
	const yaml_parser_t *parser = &builder->parser;
	size_t line = parser->problem_mark.line;
	const char *advice = advice_on_line(builder, line);

	if (!advice && parser->context)
		advice = advice_on_line(builder, parser->context_mark.line);
	for (size_t back = 1; !advice && !parser->context && back <= MIN(line, 2); back++)
		advice = advice_on_line(builder, line - back);
	return advice ? advice : "check the indentation, brackets and quotes here and just above";
}

static bool fail_syntax(struct builder *builder)
{
	const yaml_parser_t *parser = &builder->parser;

	if (parser->error == YAML_MEMORY_ERROR)
		return fail(builder->error, "out of memory");
	if (parser->error == YAML_READER_ERROR && parser->tokens_parsed > MAX_DIRECTIVES &&
	    !builder->total.values)
		return fail(builder->error, "too many %% directives; a config needs none");
	if (parser->error == YAML_READER_ERROR) {
		builder->line = 1;
		for (size_t i = 0; i < MIN(parser->problem_offset, builder->size); i++)
			builder->line += builder->text[i] == '\n';
		return fail(builder->error, "%s (byte %zu); save the file as plain UTF-8 text",
			    parser->problem, parser->problem_offset + 1);
	}
	builder->line = parser->problem_mark.line + 1;
	if (!parser->context)
		return fail(builder->error, "bad YAML: %s; %s", parser->problem,
			    syntax_advice(builder));
	return fail(builder->error, "bad YAML: %s %s from line %zu; %s", parser->problem,
		    parser->context, parser->context_mark.line + 1, syntax_advice(builder));
}

static bool add_node(struct builder *builder, struct node node, struct extent extent)
{
	struct node *parent =
		builder->depth ? node_at(builder, builder->open[builder->depth - 1].node) : nullptr;

	builder->total.values += extent.values;
	builder->total.bytes += extent.bytes;
	builder->total.depth = MAX(builder->total.depth, builder->depth + extent.depth);
	if (builder->total.depth > MAX_DEPTH)
		return fail(builder->error,
			    "lists and maps nest more than %d deep; check the brackets", MAX_DEPTH);
	if (builder->total.values > MAX_VALUES || builder->total.bytes > MAX_CONFIG_BYTES)
		return fail(builder->error,
			    "with aliases written out, the config passes the limit of %d values or "
			    "%d MiB; make it smaller",
			    MAX_VALUES, MAX_CONFIG_BYTES >> 20);
	if (parent && ++parent->count > MAX_DENIED)
		return fail(builder->error,
			    "this list is too long: the limits are %d backends, %d services, %d "
			    "pools and %d denied prefixes; split the config between instances",
			    MAX_BACKENDS, MAX_SERVICES, MAX_POOLS, MAX_DENIED);
	node.line = builder->line;
	node.span = 1;
	g_array_append_val(builder->document->nodes, node);
	return true;
}

/* An anchor exists only once its node is complete, so aliases cannot form a cycle. */
static void add_anchor(struct builder *builder, const char *name, struct anchor anchor)
{
	if (name)
		g_hash_table_insert(builder->anchors, g_strdup(name),
				    g_memdup2(&anchor, sizeof(anchor)));
}

static bool check_tag(struct builder *builder, const yaml_char_t *tag)
{
	if (!tag || g_str_has_prefix((const char *)tag, "tag:yaml.org,2002:"))
		return true;
	return fail(builder->error,
		    "the YAML tag \"%.80s\" is not supported; quote a value that starts with !",
		    tag);
}

static bool add_scalar(struct builder *builder, const yaml_event_t *event)
{
	const char *text = (const char *)event->data.scalar.value;
	struct extent extent = { 1, event->data.scalar.length, 0 };
	struct node node = { .kind = NODE_TEXT };

	if (strlen(text) != extent.bytes)
		return fail(builder->error, "\"%.80s\\0\" holds a NUL character; remove it", text);
	if (event->data.scalar.plain_implicit && !*text)
		node.kind = NODE_BLANK;
	else if (event->data.scalar.plain_implicit &&
		 (!strcmp(text, "~") || (extent.bytes == 4 && !g_ascii_strcasecmp(text, "null"))))
		node.kind = NODE_NULL;
	node.text =
		g_string_chunk_insert_len(builder->document->strings, text, (gssize)extent.bytes);
	add_anchor(builder, (const char *)event->data.scalar.anchor,
		   (struct anchor){ builder->document->nodes->len, extent });
	return check_tag(builder, event->data.scalar.tag) && add_node(builder, node, extent);
}

static bool add_alias(struct builder *builder, const yaml_char_t *name)
{
	const struct anchor *anchor = g_hash_table_lookup(builder->anchors, name);

	if (!anchor)
		return fail(builder->error, "*%.80s names no anchor; define &%.80s above it", name,
			    name);
	return add_node(builder,
			(struct node){ .kind = NODE_ALIAS,
				       .back = builder->document->nodes->len - anchor->node },
			anchor->extent);
}

static bool open_node(struct builder *builder, enum node_kind kind, const yaml_char_t *anchor,
		      const yaml_char_t *tag, bool in_brackets)
{
	struct open_node open = { builder->document->nodes->len, nullptr, builder->total,
				  in_brackets };

	if (!check_tag(builder, tag) ||
	    !add_node(builder, (struct node){ .kind = kind }, (struct extent){ 1, 0, 1 }))
		return false;
	if (anchor)
		open.anchor =
			g_string_chunk_insert(builder->document->strings, (const char *)anchor);
	builder->open[builder->depth++] = open;
	builder->total.depth = builder->depth;
	return true;
}

static void close_node(struct builder *builder)
{
	const struct open_node *open = &builder->open[--builder->depth];
	struct extent extent = { builder->total.values - open->before.values,
				 builder->total.bytes - open->before.bytes,
				 builder->total.depth - builder->depth };

	node_at(builder, open->node)->span = builder->document->nodes->len - open->node;
	add_anchor(builder, open->anchor, (struct anchor){ open->node, extent });
	builder->total.depth = MAX(builder->total.depth, open->before.depth);
}

/* libyaml counts characters. Each call must name a later one. */
static size_t offset_of(struct builder *builder, size_t characters)
{
	auto items = &builder->items;

	for (; items->characters < characters && items->bytes < builder->size; items->characters++)
		items->bytes += g_utf8_skip[(guchar)builder->text[items->bytes]];
	return items->bytes;
}

static bool stands_alone(const yaml_event_t *event)
{
	switch (event->type) {
	case YAML_SCALAR_EVENT:
		return !event->data.scalar.anchor && !event->data.scalar.tag &&
		       event->data.scalar.style < YAML_LITERAL_SCALAR_STYLE;
	case YAML_SEQUENCE_START_EVENT:
		return !event->data.sequence_start.anchor && !event->data.sequence_start.tag;
	case YAML_MAPPING_START_EVENT:
		return !event->data.mapping_start.anchor && !event->data.mapping_start.tag;
	default:
		return event->type != YAML_ALIAS_EVENT;
	}
}

/* Sees each event before it is added, to fill in the document's places. */
static void follow_items(struct builder *builder, const yaml_event_t *event)
{
	const struct open_node *list = &builder->open[ITEM_DEPTH - 1];
	auto items = &builder->items;

	if (builder->depth == ITEM_DEPTH && event->type == YAML_MAPPING_START_EVENT) {
		items->open = items->wanted && builder->parser.encoding == YAML_UTF8_ENCODING &&
			      !builder->open->anchor && !list->anchor;
		items->place =
			(struct item_place){ builder->document->nodes->len,
					     list->in_brackets ? 0 : event->start_mark.column + 1,
					     offset_of(builder, event->start_mark.index) };
	}
	items->open &= stands_alone(event);
	/* The end of a block is where the next thing starts, and has no width. */
	if (event->type == YAML_SCALAR_EVENT || event->end_mark.index > event->start_mark.index)
		items->last_end = event->end_mark.index;
	if (items->open && builder->depth == ITEM_DEPTH + 1 &&
	    event->type == YAML_MAPPING_END_EVENT) {
		items->place.end = offset_of(builder, items->last_end);
		items->open = false;
		g_array_append_val(builder->document->places, items->place);
	}
}

static bool add_event(struct builder *builder, const yaml_event_t *event)
{
	follow_items(builder, event);
	builder->line = event->start_mark.line + 1;
	switch (event->type) {
	case YAML_DOCUMENT_START_EVENT:
		return !builder->total.values ||
		       fail(builder->error, "a second YAML document starts here; remove the ---");
	case YAML_SCALAR_EVENT:
		return add_scalar(builder, event);
	case YAML_ALIAS_EVENT:
		return add_alias(builder, event->data.alias.anchor);
	case YAML_SEQUENCE_START_EVENT:
		return open_node(builder, NODE_LIST, event->data.sequence_start.anchor,
				 event->data.sequence_start.tag,
				 event->data.sequence_start.style == YAML_FLOW_SEQUENCE_STYLE);
	case YAML_MAPPING_START_EVENT:
		return open_node(builder, NODE_MAP, event->data.mapping_start.anchor,
				 event->data.mapping_start.tag,
				 event->data.mapping_start.style == YAML_FLOW_MAPPING_STYLE);
	case YAML_SEQUENCE_END_EVENT:
	case YAML_MAPPING_END_EVENT:
		close_node(builder);
		return true;
	default:
		return true;
	}
}

static bool build(struct builder *builder)
{
	for (bool done = false; !done;) {
		yaml_event_t event;

		if (!yaml_parser_parse(&builder->parser, &event))
			return fail_syntax(builder);

		bool added = add_event(builder, &event);

		done = event.type == YAML_STREAM_END_EVENT;
		yaml_event_delete(&event);
		if (!added)
			return false;
	}
	builder->line = 1;
	if (!builder->total.values || node_at(builder, 0)->kind == NODE_BLANK)
		return fail(builder->error, "the config is empty; it needs pools and services");
	return true;
}

/* The UTF-16 code unit of an escape like \ud83d, or 0. */
static gunichar escaped_unit(const char *text, const char *end)
{
	gunichar unit = 0;

	if (end - text < 6 || text[0] != '\\' || text[1] != 'u')
		return 0;
	for (int i = 2; i < 6; i++) {
		if (!g_ascii_isxdigit(text[i]))
			return 0;
		unit = unit << 4 | g_ascii_xdigit_value(text[i]);
	}
	return unit;
}

/* JSON escapes a character past U+FFFF as a surrogate pair, which libyaml refuses. Returns the text
 * with YAML's escapes in their place, or nullptr if it is not JSON or has no escapes. */
static GString *join_surrogates(const char *text, size_t size)
{
	const char *end = text + size;

	if (!size || text[0] != '{' || !memchr(text, '\\', size))
		return nullptr;

	GString *joined = g_string_sized_new(size);

	while (text < end) {
		gunichar high = escaped_unit(text, end) - 0xd800;
		gunichar low = high < 0x400 ? escaped_unit(text + 6, end) - 0xdc00 : 0x400;
		gssize length = *text == '\\' && text + 1 < end ? 2 : 1;

		if (low < 0x400)
			g_string_append_printf(joined, "\\U%08x", 0x10000 + (high << 10) + low);
		else
			g_string_append_len(joined, text, length);
		text += low < 0x400 ? 12 : length;
	}
	return joined;
}

bool document_parse(struct document *document, const char *name, const char *text, size_t size,
		    GError **error)
{
	g_autoptr(GHashTable) anchors =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	g_autoptr(GString) joined = join_surrogates(text, size);
	struct builder builder = { .document = document,
				   .text = joined ? joined->str : text,
				   .size = joined ? joined->len : size,
				   .anchors = anchors,
				   .line = 1,
				   .items.wanted = !joined && size && *text != *"\ufeff",
				   .error = error };

	*document = (struct document){ name, g_array_new(false, false, sizeof(struct node)),
				       g_string_chunk_new(1 << 16),
				       g_array_new(false, false, sizeof(struct item_place)) };
	if (!yaml_parser_initialize(&builder.parser))
		return fail(error, "%s: out of memory", name);
	yaml_parser_set_input(&builder.parser, feed, &builder);

	bool built = build(&builder);

	yaml_parser_delete(&builder.parser);
	if (!built)
		g_prefix_error(error, "%s:%u: ", name, builder.line);
	return built;
}

void document_clear(struct document *document)
{
	g_array_unref(document->nodes);
	g_array_unref(document->places);
	g_string_chunk_free(document->strings);
}

const struct node *document_root(const struct document *document)
{
	return &g_array_index(document->nodes, struct node, 0);
}

static int compare_nodes(const void *node, const void *place)
{
	return (int)(*(const uint32_t *)node - ((const struct item_place *)place)->node);
}

const struct item_place *document_place(const struct document *document, const struct node *node)
{
	uint32_t index = node - document_root(document);

	if (!document->places->len)
		return nullptr;
	return bsearch(&index, document->places->data, document->places->len,
		       sizeof(struct item_place), compare_nodes);
}

struct cursor node_items(const struct node *node)
{
	if (node->kind == NODE_LIST)
		return (struct cursor){ node + 1, node->count };
	return (struct cursor){ node, node->kind != NODE_BLANK && node->kind != NODE_NULL };
}

const struct node *cursor_next(struct cursor *cursor)
{
	const struct node *node = cursor->next;

	if (!cursor->left)
		return nullptr;
	cursor->left--;
	cursor->next += node->span;
	return node->kind == NODE_ALIAS ? node - node->back : node;
}

static bool is_merge(const struct node *key, const struct node *value)
{
	if (key->kind != NODE_TEXT || strcmp(key->text, "<<") != 0)
		return false;

	struct cursor maps = node_items(value);

	for (const struct node *map; (map = cursor_next(&maps));)
		if (map->kind != NODE_MAP)
			return false;
	return true;
}

// NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it, through aliases too.
bool node_visit_pairs(const struct node *map, pair_visitor *visit, void *user)
{
	struct cursor pairs = { map + 1, map->count }, merged = { 0 };

	for (const struct node *key; (key = cursor_next(&pairs));) {
		const struct node *value = cursor_next(&pairs);

		if (!merged.next && is_merge(key, value))
			merged = node_items(value);
		else if (!visit(map, key, value, user))
			return false;
	}
	for (const struct node *other; (other = cursor_next(&merged));)
		if (!node_visit_pairs(other, visit, user))
			return false;
	return true;
}
