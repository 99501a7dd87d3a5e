/* The table of keys. Reading, printing, suggestions and the check of the docs all follow it. */
#pragma once

#include <netinet/in.h>
#include <stdlib.h>

#include "config/config.h"
#include "config/memo.h"

struct key;

struct reader {
	const struct document *document;
	struct config *config;
	struct config_memo *memo;
	GError **error;
	const struct node *at; /* what an error is about */
	const char *key;       /* and the key that it is under, or nullptr */
	uint32_t backends, listeners, allowed, denied;
};

/* Each takes the whole object, since some keys fill several fields. */
struct type {
	/* Reads a list or a map. It is nullptr for a type whose value is one text, which has
	 * `parse`.
	 */
	bool (*read)(struct reader *reader, const struct key *key, const struct node *node,
		     void *object);
	/* False if the value is the default, which is then left out. */
	bool (*print)(GString *out, const struct key *key, const void *object);
	/* Sets the default, if that is not zero. */
	void (*preset)(const struct key *key, void *object);
	bool (*parse)(const char *text, const struct key *key, void *object, GError **error);
	bool list; /* takes a blank as an empty list */
};

struct key {
	const char *name;
	const struct type *type;
	size_t offset;
	int64_t least, most, preset;
	const char *const *words;  /* of a choice */
	const struct shape *shape; /* of a nested map */
	const char *example;	   /* makes the key required */
	bool always;		   /* printed even when it has its default */
};

struct shape {
	const char *name; /* "a pool" */
	const struct key *keys;
};

#define FIELD(type, key, object) (*(type *)((char *)(object) + (key)->offset))

extern const struct shape config_shape, pool_shape, backend_shape, service_shape;

/* read.c: the walk over a document. */
void shape_preset(const struct shape *shape, void *object);
bool shape_read(struct reader *reader, const struct shape *shape, const struct node *node,
		void *object);
/* The node's text, or nullptr and an error if it is not one value. */
const char *read_text(struct reader *reader, const struct node *node);
/* The index of the word, whatever its case, or -1 and an error. */
int read_word(struct reader *reader, const struct node *node, const char *const *words);
/* The value of a key in a map, or nullptr. */
const struct node *node_lookup(const struct node *map, const char *key);

/* print.c */
bool shape_print_inline(GString *out, const struct shape *shape, const void *object);
void print_text(GString *out, const char *text);
/* Adds an item to the list in brackets that ends `out`; `index` 0 opens it. */
void print_item(GString *out, size_t index, const char *text);
/* Sealing a finished part fills in its `text` and `digest`. It must not change afterwards. */
void settings_seal(struct settings *settings);
void pool_seal(struct pool *pool);
void service_seal(struct service *service);
size_t config_print_size(const struct config *config);

/* values.c: types that any key might have. */
extern const struct type number_type, flag_type, duration_type, choice_type, name_type, labels_type,
	path_type, map_type;
bool parse_integer(const char *text, const struct key *key, void *object, GError **error);
bool check_name(const char *text, GError **error);
bool check_label(const char *text, GError **error);
bool check_length(struct reader *reader, const struct node *list, const struct key *key);
/* Sorts the labels and drops repeats. */
void sort_labels(char **labels);
/* Reads a list of strings, each through `convert`, which returns a new string or nullptr. */
bool read_strings(struct reader *reader, const struct key *key, const struct node *node,
		  void *object, char *(*convert)(const char *text, GError **error));
void preset_strings(const struct key *key, void *object);
bool print_string(GString *out, const struct key *key, const void *object);
bool print_strings(GString *out, const struct key *key, const void *object);
/* 1 for true, yes or on; 0 for false, no, off or none; else -1. */
int truth_of(const char *text);

/* addresses.c */
extern const struct type interfaces_type, metrics_type, sources_type, nat_ports_type, seeds_type,
	backend_address_type, srv_type, listen_type, protocol_type, allow_type, deny_type,
	quic_id_type;
bool backend_set_address(struct backend *backend, const char *text, GError **error);
int listener_compare(const void *a, const void *b);
bool is_host_name(const char *text, size_t length);

/* probes.c */
extern const struct type health_type, probe_type, probe_kind_type, probe_host_type, probe_text_type,
	probe_status_type, tls_type;
