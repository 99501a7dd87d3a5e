#include "publish/file_reader.h"

#include "lib/format.h"
#include "ring/pack.h"

struct file_reader {
	struct snapshot *snapshot;
	struct numbering *numbering;
	GHashTable *pools; /* names by name_hash(), of those in force or being left */
};

static void index_pools(GHashTable *pools, const struct config *config)
{
	EACH_POOL(pool, config)
		g_hash_table_insert(pools, GSIZE_TO_POINTER(name_hash(pool->name)), pool->name);
}

/* A previous owner whose pool is gone joins the service's pool, to be probed like its backends. */
static uint32_t adopt_backend(struct file_reader *reader, const struct service *service,
			      const struct file_backend *backend)
{
	const char *pool = g_hash_table_lookup(reader->pools, GSIZE_TO_POINTER(backend->pool))
				   ?: service->pool;
	struct endpoint at = { backend->address, backend->port };
	uint32_t id = numbering_find(reader->numbering, pool, &at);

	if (id || !(id = numbering_obtain(reader->numbering, pool, &at, nullptr)))
		return id;

	struct backend_entry *entry =
		&g_array_index(reader->snapshot->backends, struct backend_entry, id);

	entry->down = !backend->up;
	entry->effective_weight = backend->effective_weight;
	entry->from_file = true;
	return id;
}

static struct packed_ring *read_table(const struct file_parts *parts, uint32_t number,
				      const uint32_t *ids)
{
	const struct file_table *table = &parts->header.tables[number];
	g_autofree struct ring *ring = ring_unpack(parts->words[number], table->bits);
	g_autofree uint32_t *owners = g_new(uint32_t, table->owner_count);

	for (uint32_t i = 0; i < table->owner_count; i++)
		owners[i] = parts->owners[number][i] == FILE_NOBODY ? NO_BACKEND
								    : ids[parts->owners[number][i]];
	return ring ? packed_ring_new(ring_rename(ring, owners, nullptr), nullptr) : nullptr;
}

static struct publication *read_publication(const struct file_parts *parts, const uint32_t *ids)
{
	const struct file_header *header = &parts->header;
	g_autoptr(GPtrArray) held =
		g_ptr_array_new_with_free_func((GDestroyNotify)packed_ring_unref);
	struct keyed_ring rings[FILE_TABLES];

	for (uint32_t i = 0; i < header->table_count; i++) {
		rings[i] = (struct keyed_ring){ read_table(parts, i, ids), header->tables[i].kind };
		if (!rings[i].packed)
			return nullptr;
		g_ptr_array_add(held, rings[i].packed);
	}

	struct publication *publication =
		NEW(struct publication, .progress = header->inputs[CAUSES]);

	memcpy(publication->inputs, header->inputs, sizeof(publication->inputs));
	EACH_OF(map, header->maps, header->map_count)
		publication_append(publication, (struct key_map){ { rings[map->tables[0]],
								    rings[map->tables[1]] },
								  map->cut,
								  map->cause });
	return publication;
}

static bool read_file(struct file_reader *reader, const struct service *service)
{
	g_autofree char *bytes = nullptr;
	struct file_parts parts;
	gsize size;

	if (!g_file_test(service->publish, G_FILE_TEST_IS_REGULAR) ||
	    !g_file_get_contents(service->publish, &bytes, &size, nullptr) ||
	    !file_parse(service->publish, bytes, size, &parts, nullptr))
		return false;

	g_autofree uint32_t *ids = g_new(uint32_t, parts.header.backend_count);
	struct listener_state frontend = file_frontend(service);

	for (uint32_t i = 0; i < parts.header.backend_count; i++)
		ids[i] = adopt_backend(reader, service, &parts.backends[i]);
	frontend.publication = read_publication(&parts, ids);
	if (!frontend.publication)
		return false;
	g_ptr_array_add(reader->snapshot->publications, frontend.publication);
	frontend.transition = transition_resume(frontend.publication->maps->rings->packed, 0,
						nullptr, nullptr, nullptr);
	if (!frontend.transition)
		return false;
	g_hash_table_insert(reader->snapshot->transitions, frontend.publication,
			    frontend.transition);
	g_array_append_val(reader->snapshot->listeners, frontend);
	return true;
}

uint32_t files_read(struct snapshot *snapshot, const struct intent *intent)
{
	g_auto(Numbering) numbering = { snapshot->backends };
	g_autoptr(GHashTable) pools = g_hash_table_new(nullptr, nullptr);
	struct file_reader reader = { snapshot, &numbering, pools };
	uint32_t count = 0;

	if (!intent->config)
		return 0;
	index_pools(pools, intent->config);
	EACH_MIGRATION(migration, intent)
		index_pools(pools, migration->from);
	EACH_SERVICE(service, intent->config)
		count += service->publish && read_file(&reader, service);
	snapshot_sort(snapshot);
	return count;
}
