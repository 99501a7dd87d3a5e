#include "config/memo.h"

#include "config/config.h"

#define STUB "{}"

/* The search for a part that has changed goes through all the rest of the text. */
enum { MOST_MISSES = 16, STUB_BYTES = sizeof(STUB) - 1 };

struct kept_part {
	struct item_place place; /* in the text without cuts */
	enum part_kind kind;
	void *object;
};

struct kept_text {
	char *folder; /* from which relative paths start */
	GBytes *text;
	GArray *parts; /* in the order of the text; they hold references */
};

struct config_memo {
	struct kept_text last, next;
	GArray *cuts;	/* parts of the last text, at their places in the next */
	guint recalled; /* of those */
	size_t removed; /* the bytes that they took out */
};

static void part_clear(void *pointer)
{
	struct kept_part *part = pointer;

	if (part->kind == PART_POOL)
		pool_unref(part->object);
	else
		service_unref(part->object);
}

static void kept_text_clear(struct kept_text *reading)
{
	g_clear_pointer(&reading->folder, g_free);
	g_clear_pointer(&reading->text, g_bytes_unref);
	g_clear_pointer(&reading->parts, g_array_unref);
}

struct config_memo *config_memo_new(void)
{
	return NEW(struct config_memo, .cuts = g_array_new(false, false, sizeof(struct kept_part)));
}

void config_memo_free(struct config_memo *memo)
{
	kept_text_clear(&memo->last);
	kept_text_clear(&memo->next);
	g_array_unref(memo->cuts);
	g_free(memo);
}

/* As memmem(), which is slow to start, but tries the likely offset first. */
static const char *find(const char *text, size_t size, const char *part, size_t length,
			size_t likely)
{
	if (likely + length <= size && !memcmp(text + likely, part, length))
		return text + likely;
	return memmem(text, size, part, length);
}

/* A part is sought together with the first character after it that is not white space, or it would
 * be found at the start of one that has grown. */
static void find_cuts(struct config_memo *memo, const char *text, size_t size)
{
	size_t old_size, from = 0, old_from = 0, misses = 0;
	const char *old = g_bytes_get_data(memo->last.text, &old_size);

	EACH_ELEMENT(struct kept_part, part, memo->last.parts) {
		size_t start = part->place.start, end = part->place.end;

		while (end < old_size && g_ascii_isspace(old[end++]))
			;

		const char *found =
			find(text + from, size - from, old + start, end - start, start - old_from);
		struct kept_part cut = *part;

		if (!found || (end == old_size && found + (end - start) != text + size)) {
			if (++misses == MOST_MISSES)
				return;
			continue;
		}
		cut.place.start = found - text;
		cut.place.end = from = cut.place.start + (part->place.end - start);
		old_from = part->place.end;
		g_array_append_val(memo->cuts, cut);
	}
}

GString *memo_begin(struct config_memo *memo, const char *name, GBytes *text, bool cuts)
{
	size_t size, from = 0;
	const char *bytes = g_bytes_get_data(text, &size) ?: "";
	GString *rest = g_string_new(nullptr);

	kept_text_clear(&memo->next);
	memo->next = (struct kept_text){ g_path_get_dirname(name), g_bytes_ref(text),
					 g_array_new(false, false, sizeof(struct kept_part)) };
	g_array_set_clear_func(memo->next.parts, part_clear);
	g_array_set_size(memo->cuts, 0);
	memo->recalled = memo->removed = 0;
	if (cuts && !g_strcmp0(memo->last.folder, memo->next.folder))
		find_cuts(memo, bytes, size);
	EACH_ELEMENT(struct kept_part, cut, memo->cuts) {
		g_string_append_len(rest, bytes + from, (gssize)(cut->place.start - from));
		g_string_append(rest, STUB);
		from = cut->place.end;
	}
	return g_string_append_len(rest, bytes + from, (gssize)(size - from));
}

static void add_part(struct config_memo *memo, struct kept_part part)
{
	if (part.kind == PART_POOL)
		pool_ref(part.object);
	else
		service_ref(part.object);
	g_array_append_val(memo->next.parts, part);
}

void *memo_recall(struct config_memo *memo, const struct item_place *place, enum part_kind kind)
{
	if (!place || memo_is_complete(memo))
		return nullptr;

	const struct kept_part *cut = &g_array_index(memo->cuts, struct kept_part, memo->recalled);

	if (cut->kind != kind || cut->place.start != place->start + memo->removed ||
	    place->end != place->start + STUB_BYTES || cut->place.column != place->column)
		return nullptr;
	memo->recalled++;
	memo->removed += cut->place.end - cut->place.start - STUB_BYTES;
	add_part(memo, *cut);
	return cut->object;
}

void memo_note(struct config_memo *memo, const struct item_place *place, enum part_kind kind,
	       void *object)
{
	if (!place)
		return;

	struct kept_part part = { *place, kind, object };

	part.place.start += memo->removed;
	part.place.end += memo->removed;
	add_part(memo, part);
}

bool memo_has_cuts(const struct config_memo *memo)
{
	return memo->cuts->len;
}

bool memo_is_complete(const struct config_memo *memo)
{
	return memo->recalled == memo->cuts->len;
}

void memo_keep(struct config_memo *memo)
{
	kept_text_clear(&memo->last);
	memo->last = memo->next;
	memo->next = (struct kept_text){};
}
