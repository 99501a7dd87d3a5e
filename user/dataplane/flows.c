#include "dataplane/flows.h"

#include <bpf/bpf.h>
#include <netinet/in.h>
#include <sys/random.h>

#include "connections.h"
#include "nat_entry.h"

const struct table_place *table_live(const struct dataplane *dataplane, enum table_kind kind)
{
	static const struct table_place none;

	if (!dataplane->root)
		return &none;
	return kind == TABLE_NAT ? &dataplane->root->nat.table : &dataplane->root->tracked;
}

bool table_open(struct dataplane *dataplane, enum table_kind kind, struct flow_table *table,
		GError **error)
{
	*table = (struct flow_table){ *table_live(dataplane, kind), .shared = dataplane->shared };
	for (uint32_t i = 0; i < table->place.array_count; i++) {
		const struct table_array *array = &table->place.arrays[i];
		struct mapping *mapping = &dataplane->table_arrays[array->slot];

		if (!mapping->memory &&
		    !mapping_open_inner(mapping, dataplane->maps[MAP_TABLES], array->slot, error))
			return false;
		if (mapping->size < array->buckets * sizeof(union bucket))
			return fail(error, "a flow table was resized just now; try again");
		table->arrays[i] = mapping->memory;
	}
	return true;
}

static bool uses_slot(const struct table_place *place, uint32_t slot)
{
	for (uint32_t i = 0; i < place->array_count; i++)
		if (place->arrays[i].slot == slot)
			return true;
	return false;
}

/* With eight words for each flow, the reply index costs a backend at most an eighth of its ports.
 */
static uint32_t reply_buckets_for(uint32_t flows, const struct table_place *place)
{
	enum { REPLY_WORDS = 8, LEAST_REPLY_BUCKETS = 256 };
	uint32_t step = place->array_count ? place->arrays[0].reply_buckets : 1;
	uint32_t least = MAX(flows / (REPLIES_PER_BUCKET / REPLY_WORDS), LEAST_REPLY_BUCKETS);

	return (least + step - 1) / step * step;
}

bool table_add_array(struct dataplane *dataplane, enum table_kind kind, uint32_t flows,
		     struct table_place *place, GError **error)
{
	struct table_array array = { table_first_slot(kind),
				     (flows + FLOWS_PER_BUCKET - 1) / FLOWS_PER_BUCKET,
				     kind == TABLE_NAT ? reply_buckets_for(flows, place) : 0,
				     flows };

	while (uses_slot(table_live(dataplane, kind), array.slot))
		array.slot++;
	if (!place->array_count &&
	    getrandom(&place->seed, sizeof(place->seed), 0) != sizeof(place->seed))
		return fail(error, "cannot get random bytes: %m");

	struct mapping *mapping = &dataplane->table_arrays[array.slot];

	mapping_close(mapping);
	if (!mapping_create(mapping, kind == TABLE_NAT ? "ringlb_nat" : "ringlb_tracked",
			    sizeof(union bucket), array.buckets + array.reply_buckets,
			    BPF_F_INNER_MAP, error) ||
	    !mapping_install(mapping, dataplane->maps[MAP_TABLES], array.slot, error)) {
		mapping_close(mapping);
		return false;
	}
	memmove(place->arrays + 1, place->arrays, place->array_count++ * sizeof(array));
	place->arrays[0] = array;
	return true;
}

void tables_collect(struct dataplane *dataplane)
{
	for (uint32_t slot = 0; slot < TABLE_SLOTS; slot++) {
		if (uses_slot(table_live(dataplane, slot / SLOTS_PER_KIND), slot))
			continue;
		mapping_close(&dataplane->table_arrays[slot]);
		if (inner_map_id(dataplane->maps[MAP_TABLES], slot))
			bpf_map_delete_elem(dataplane->maps[MAP_TABLES], &slot);
	}
}

uint32_t table_buckets(const struct flow_table *table)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < table->place.array_count; i++)
		count += table->place.arrays[i].buckets;
	return count;
}

uint64_t table_bytes(const struct table_place *place)
{
	uint64_t count = 0;

	for (uint32_t i = 0; i < place->array_count; i++)
		count += place->arrays[i].buckets + place->arrays[i].reply_buckets;
	return count * sizeof(union bucket);
}

uint64_t table_estimate(const struct flow_table *table)
{
	enum { SAMPLE = 32 };
	uint32_t end = 0, now = tick_now();
	uint64_t total = 0;

	/* The sample is each array's last buckets, whose entries are moved last. */
	for (uint32_t i = table->place.array_count; i--;) {
		uint32_t buckets = table->place.arrays[i].buckets, sample = MIN(buckets, SAMPLE);
		uint64_t count = 0;

		end += buckets;
		for (struct table_walk walk = { table, end - sample, end, now }; table_next(&walk);)
			count++;
		total += count * buckets / sample;
	}
	return total;
}

/* nullptr past the last. */
static union bucket *bucket_numbered(const struct flow_table *table, uint32_t number)
{
	for (uint32_t i = table->place.array_count; i--; number -= table->place.arrays[i].buckets)
		if (number < table->place.arrays[i].buckets)
			return &table->arrays[i][number];
	return nullptr;
}

static bool copy_if_live(struct table_walk *walk, struct entry *live)
{
	union entry_state before = { .word = __atomic_load_n(&live->state.word, __ATOMIC_ACQUIRE) };

	if (before.deadline <= walk->now)
		return false;
	walk->live = live;
	walk->entry = *live;
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	walk->entry.state.word = __atomic_load_n(&live->state.word, __ATOMIC_RELAXED);
	return walk->entry.state.generation == before.generation &&
	       walk->entry.state.deadline > walk->now;
}

bool table_next(struct table_walk *walk)
{
	for (union bucket *bucket;
	     walk->bucket < walk->end && (bucket = bucket_numbered(walk->table, walk->bucket));
	     walk->bucket++, walk->way = 0) {
		while (walk->way < BUCKET_WAYS) {
			uint32_t way = walk->way++;

			if (bucket->tags[way] && copy_if_live(walk, &bucket->entries[way]))
				return true;
		}
	}
	return false;
}

bool table_set_state(const struct table_walk *walk, union entry_state state)
{
	union entry_state from = walk->entry.state, to = uncounted_if_over(&walk->entry, state);

	if (!__sync_bool_compare_and_swap(&walk->live->state.word, from.word, to.word))
		return false;
	if ((from.flags ^ to.flags) & ENTRY_COUNTED)
		__sync_fetch_and_add(&walk->table->shared->connections[from.backend],
				     to.flags & ENTRY_COUNTED ? 1 : -1);
	return true;
}

bool table_kill(const struct table_walk *walk, enum table_kind kind)
{
	union entry_state state = marked_as_reset(walk->entry.state, tick_now());

	/* Without its entry, a tracked connection would just go on. */
	if (kind == TABLE_TRACKED)
		state.deadline = walk->entry.state.deadline;
	if (walk->entry.flow.protocol == IPPROTO_UDP)
		state.deadline = 0;
	return table_set_state(walk, state);
}

bool table_refresh(struct table_walk *walk)
{
	uint32_t generation = walk->entry.state.generation;

	return copy_if_live(walk, walk->live) && walk->entry.state.generation == generation;
}

const char *entry_phase(const struct entry *entry)
{
	uint32_t flags = entry->state.flags;

	if (entry->flow.protocol == IPPROTO_UDP)
		return (flags & (ENTRY_WEAK | ENTRY_REPLIED)) == ENTRY_WEAK ? "unanswered"
									    : "active";
	if (entry_closed(flags))
		return "closed";
	if (flags & (ENTRY_CLIENT_FIN | ENTRY_BACKEND_FIN))
		return "closing";
	return flags & ENTRY_WEAK ? "half-open" : "established";
}

bool entry_is_open(const struct entry *entry, enum table_kind kind, uint32_t now)
{
	uint32_t flags = entry->state.flags;

	if (entry->flow.protocol == IPPROTO_UDP)
		return true;
	return !entry_closed(flags) &&
	       (kind == TABLE_NAT || !(flags & ENTRY_WEAK) || entry->yields_at > now);
}
