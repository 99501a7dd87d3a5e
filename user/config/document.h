/* A YAML document as a tree with line numbers. Its size is bounded, aliases included. */
#pragma once

#include <stdint.h>

#include "base/error.h"

enum node_kind { NODE_TEXT, NODE_BLANK, NODE_NULL, NODE_LIST, NODE_MAP, NODE_ALIAS };

/* Nodes lie in one array, each followed by its descendants. A map holds key, value, key, ... */
struct node {
	enum node_kind kind;
	uint32_t line;
	uint32_t span; /* itself and its descendants */
	union {
		uint32_t count; /* of children */
		uint32_t back;	/* from an alias to what it names */
	};
	const char *text;
};

/* Where a pool or a service is in the text, in bytes. */
struct item_place {
	uint32_t node;
	uint32_t column; /* from 1, or 0 inside brackets, where it means nothing */
	size_t start, end;
};

struct document {
	const char *name;
	GArray *nodes;
	GStringChunk *strings;
	GArray *places;
};

/* Clear the document whether or not this succeeds. */
bool document_parse(struct document *document, const char *name, const char *text, size_t size,
		    GError **error);
void document_clear(struct document *document);
const struct node *document_root(const struct document *document);

/* nullptr unless the node is a map in a list under the root, and its text means the same wherever
 * it stands. That rules out anchors, aliases, tags, and text in blocks. */
const struct item_place *document_place(const struct document *document, const struct node *node);

struct cursor {
	const struct node *next;
	uint32_t left;
};

/* A list's items. Any other value stands for a list of itself, and no value for an empty one. */
struct cursor node_items(const struct node *node);
/* Follows aliases. nullptr at the end. */
const struct node *cursor_next(struct cursor *cursor);

/* Visits a map's own pairs, then those of the maps that it merges with `<<`, until one visit
 * returns false. A key's first visit is the one that counts. */
typedef bool pair_visitor(const struct node *map, const struct node *key, const struct node *value,
			  void *user);
bool node_visit_pairs(const struct node *map, pair_visitor *visit, void *user);
