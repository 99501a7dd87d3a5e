#include "publish/server_ids.h"

#include <arpa/inet.h>

/* Where more than one in this many possible IDs is taken, so many made-up ones would name a backend
 * that weights would suffer. Then only the ring places new connections. */
enum { SPARSE = 64 };

struct server_table {
	struct blob blob;
	uint8_t bits, id_bytes;
};

struct table_builder {
	struct dataplane *dataplane;
	const struct snapshot *snapshot;
	const struct listener_state *listener;
	uint8_t id_bytes;
	GArray *slots;	    /* struct server_slot; of equal keys, the first counts */
	GHashTable *listed; /* the backends that the config gives the listener */
};

static uint8_t id_bytes_of(const struct base_ring *base_ring)
{
	return base_ring && base_ring->members && base_ring->count
		       ? base_ring->members->backends[0]->quic_id.length
		       : 0;
}

static enum server_state state_of(const struct table_builder *builder, uint32_t backend,
				  bool sparse)
{
	const struct listener_state *listener = builder->listener;

	if (packed_ring_share(listener->transition->packed, backend) > 0)
		return sparse ? SERVER_TAKES_NEW : SERVER_KEEPS_OWN;
	return forward_modes[listener->forward].translates ? SERVER_KEEPS_OWN : SERVER_DRAINING;
}

static void add_members(struct table_builder *builder, const struct base_ring *base_ring)
{
	bool sparse = builder->id_bytes >= sizeof(uint32_t) ||
		      base_ring->count * SPARSE <= 1U << 8 * builder->id_bytes;

	for (uint32_t i = 0; i < base_ring->count; i++) {
		uint32_t backend = base_ring->ids[i];
		struct server_slot slot = { quic_id_key(&base_ring->members->backends[i]->quic_id),
					    backend, state_of(builder, backend, sparse) };

		g_array_append_val(builder->slots, slot);
		g_hash_table_add(builder->listed, GUINT_TO_POINTER(backend));
	}
}

/* Whether a backend of the live root has left the listener, but still has its number. */
static bool has_left(const struct table_builder *builder, uint32_t backend)
{
	const struct backend_slot *was = &builder->dataplane->root->backends[backend];
	const struct backend_entry *now = backend_list_at(builder->snapshot->backends, backend);
	const struct listener_state *listener = builder->listener;

	return !g_hash_table_contains(builder->listed, GUINT_TO_POINTER(backend)) && now->used &&
	       endpoint_same(&now->at, &(struct endpoint){ was->address, ntohs(was->port) }) &&
	       (!forward_modes[listener->forward].translates ||
		address_family(&was->address) == address_family(&listener->at.address));
}

/* A removed backend keeps its ID until no packet has named it for the rule's timeout. */
static bool add_removed(struct table_builder *builder, const struct rule *live, GError **error)
{
	uint32_t count = 1U << live->servers.bits, now = tick_now();
	g_autofree struct server_slot *slots = (void *)store_read(
		builder->dataplane, live->servers, (size_t)count * SERVER_SLOT_WORDS, error);

	EACH_OF(slot, slots, slots ? count : 0) {
		uint32_t *until = &builder->dataplane->shared->named_until[slot->backend];

		if (!slot->backend || !has_left(builder, slot->backend))
			continue;
		if (slot->state != SERVER_REMOVED)
			*until = now + live->timeout;
		slot->state = SERVER_REMOVED;
		if (*until > now)
			g_array_append_vals(builder->slots, slot, 1);
	}
	return slots;
}

static bool insert(struct server_slot *slots, uint32_t bits, const struct server_slot *new)
{
	for (uint32_t turn = 0; turn < SERVER_PROBES; turn++) {
		struct server_slot *slot = &slots[server_probe(new->key, bits, turn)];

		if (!slot->backend)
			*slot = *new;
		if (slot->key == new->key)
			return true;
	}
	return false;
}

static struct server_table *pack(const struct table_builder *builder, GError **error)
{
	uint32_t least = g_bit_storage(builder->slots->len) + 2;

	for (uint32_t bits = least; bits < least + 4; bits++) {
		g_autofree struct server_slot *slots = g_new0(struct server_slot, 1U << bits);
		bool fits = true;

		EACH_ELEMENT(struct server_slot, slot, builder->slots)
			fits = fits && insert(slots, bits, slot);
		if (fits) {
			void *words = g_steal_pointer(&slots);

			return NEW(struct server_table,
				   blob_of(words, words, SERVER_SLOT_WORDS << bits), bits,
				   builder->id_bytes);
		}
	}
	return fail_null(error, "service \"%s\": too many `quic_id`s hash alike; change some",
			 builder->listener->service->name);
}

static struct server_table *make_table(struct dataplane *dataplane, const struct snapshot *snapshot,
				       const struct listener_state *listener, GError **error)
{
	g_autoptr(GArray) slots = g_array_new(false, false, sizeof(struct server_slot));
	g_autoptr(GHashTable) listed = g_hash_table_new(nullptr, nullptr);
	struct table_builder builder = { dataplane, snapshot,
					 listener,  id_bytes_of(listener->base_ring),
					 slots,	    listed };
	const struct root *live = dataplane->root;
	uint64_t service = name_hash(listener->service->name);

	add_members(&builder, listener->base_ring);
	if (id_bytes_of(listener->from) == builder.id_bytes)
		add_members(&builder, listener->from);
	EACH_OF(rule, live->rules, live ? live->rule_count : 0)
		if (rule->server_id_bytes == builder.id_bytes &&
		    live->services[rule->service] == service && !add_removed(&builder, rule, error))
			return nullptr;
	return pack(&builder, error);
}

static void free_table(void *table)
{
	g_free(((struct server_table *)table)->blob.memory);
	g_free(table);
}

GHashTable *server_ids_want(struct dataplane *dataplane, struct store *store,
			    const struct snapshot *snapshot, GError **error)
{
	g_autoptr(GHashTable) tables = g_hash_table_new_full(nullptr, nullptr, nullptr, free_table);

	EACH_LISTENER(listener, snapshot) {
		if (!steer_modes[listener->steer].reads_connection_id ||
		    !id_bytes_of(listener->base_ring))
			continue;

		struct server_table *table = make_table(dataplane, snapshot, listener, error);

		if (!table)
			return nullptr;
		g_hash_table_insert(tables, listener, table);
	}

	/* Only now, as the store holds on to what it is given until its next layout. */
	g_autoptr(GList) made = g_hash_table_get_values(tables);

	for (GList *item = made; item; item = item->next)
		store_want_blob(store, &((struct server_table *)item->data)->blob);
	return g_steal_pointer(&tables);
}

void server_ids_fill(GHashTable *tables, const struct store *store,
		     const struct listener_state *listener, struct rule *rule)
{
	const struct server_table *table = g_hash_table_lookup(tables, listener);

	if (!table)
		return;
	rule->servers = store_blob_place(store, &table->blob);
	rule->servers.bits = table->bits;
	rule->server_id_bytes = table->id_bytes;
	rule->inspects |= INSPECT_SERVER_ID;
}
