/* Reading a large config takes longer than the rest of a change, and most changes touch one pool.
 * So a memo keeps the text that was read last, with the place of each pool and service in it. Those
 * that the next text repeats are cut down to `{}` before YAML sees it, and their objects are
 * shared. A cut counts only if its `{}` turns out to be a whole item, standing as the original
 * stood. */
#pragma once

#include "config/document.h"

struct config_memo;

struct config_memo *config_memo_new(void);
void config_memo_free(struct config_memo *memo);
typedef struct config_memo ConfigMemo;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ConfigMemo, config_memo_free)

/* As config_parse(), and with the same result. */
struct config *config_parse_next(struct config_memo *memo, const char *name, GBytes *text,
				 GError **error);

/* The rest is for user/config/. */

enum part_kind { PART_POOL, PART_SERVICE };

/* Begins to read a text. Returns it with cuts, or with none unless `cuts`. */
GString *memo_begin(struct config_memo *memo, const char *name, GBytes *text, bool cuts);
/* The object that the item stands for, or nullptr if it was not cut. `place` may be nullptr. */
void *memo_recall(struct config_memo *memo, const struct item_place *place, enum part_kind kind);
/* Notes the object that was read from an item. */
void memo_note(struct config_memo *memo, const struct item_place *place, enum part_kind kind,
	       void *object);
bool memo_has_cuts(const struct config_memo *memo);
/* Whether every cut has been recalled. If not, what was read is void. */
bool memo_is_complete(const struct config_memo *memo);
/* The text was good, and is the one to compare the next with. */
void memo_keep(struct config_memo *memo);
