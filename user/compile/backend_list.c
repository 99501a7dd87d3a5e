#include "compile/backend_list.h"

#include "ring/ring.h"

GArray *backend_list_new(uint32_t count)
{
	return g_array_set_size(g_array_new(false, true, sizeof(struct backend_entry)),
				MAX(count, 1));
}

static void *key_of(uint64_t pool, const struct endpoint *at)
{
	const uint64_t parts[] = { pool, at->address.halves[0], at->address.halves[1], at->port };

	return GSIZE_TO_POINTER(XXH3_64bits(parts, sizeof(parts)));
}

void numbering_clear(struct numbering *numbering)
{
	g_clear_pointer(&numbering->index, g_hash_table_unref);
}

uint32_t numbering_find(struct numbering *numbering, const char *pool, const struct endpoint *at)
{
	if (!numbering->index) {
		numbering->index = g_hash_table_new(nullptr, nullptr);
		for (uint32_t id = 1; id < numbering->list->len; id++) {
			const struct backend_entry *entry = backend_list_at(numbering->list, id);

			if (entry->used)
				g_hash_table_insert(numbering->index,
						    key_of(entry->pool, &entry->at),
						    GUINT_TO_POINTER(id));
		}
	}
	return GPOINTER_TO_UINT(g_hash_table_lookup(numbering->index, key_of(name_hash(pool), at)));
}

uint32_t numbering_obtain(struct numbering *numbering, const char *pool, const struct endpoint *at,
			  GError **error)
{
	uint32_t id = numbering_find(numbering, pool, at);

	if (id)
		return id;
	for (id = MAX(numbering->lowest_free, 1); backend_list_at(numbering->list, id)->used;)
		id++;
	if (id == BACKEND_SLOTS)
		return fail(error,
			    "flows still name too many removed backends (%d fit, with those of the "
			    "config); wait for `flow_timeout` to pass",
			    BACKEND_SLOTS - 1);
	numbering->lowest_free = id + 1;
	g_array_set_size(numbering->list, MAX(numbering->list->len, id + 1));
	g_array_index(numbering->list, struct backend_entry, id) =
		(struct backend_entry){ *at, name_hash(pool), WEIGHT_FULL, .used = true };
	g_hash_table_insert(numbering->index, key_of(name_hash(pool), at), GUINT_TO_POINTER(id));
	return id;
}
