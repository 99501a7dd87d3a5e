/* The flow tables, seen from user space. include/table.h describes them. */
#pragma once

#include "dataplane/maps.h"
#include "table.h"

/* A view of one table. Its memory belongs to the dataplane. All zeroes is no table. */
struct flow_table {
	struct table_place place;
	union bucket *arrays[TABLE_ARRAYS];
	struct shared *shared;
};

/* Each kind of table has slots of its own in the map of tables. */
enum { SLOTS_PER_KIND = TABLE_SLOTS / TABLE_KINDS };

static inline uint32_t table_first_slot(enum table_kind kind)
{
	return kind * SLOTS_PER_KIND;
}

/* The place of the live root's table, which may be none. */
const struct table_place *table_live(const struct dataplane *dataplane, enum table_kind kind);
/* A view of that table. */
bool table_open(struct dataplane *dataplane, enum table_kind kind, struct flow_table *table,
		GError **error);
/* Puts an empty array in front of those of `place`, which is for a root that is not live yet. */
bool table_add_array(struct dataplane *dataplane, enum table_kind kind, uint32_t flows,
		     struct table_place *place, GError **error);
/* Frees the arrays that the live root does not use. */
void tables_collect(struct dataplane *dataplane);

/* Of all its arrays. Walks number them from the oldest array to the newest, so that they miss no
 * entry that is moved meanwhile. They may meet such an entry twice. */
uint32_t table_buckets(const struct flow_table *table);
/* The number of live entries, from a sample of buckets. */
uint64_t table_estimate(const struct flow_table *table);
/* The kernel memory that it takes. */
uint64_t table_bytes(const struct table_place *place);

/* Walks live entries: for (struct table_walk w = { table, from, to, now }; table_next(&w);) ... */
struct table_walk {
	const struct flow_table *table;
	uint32_t bucket, end;
	uint32_t now;
	uint32_t way;
	struct entry *live;
	struct entry entry; /* a consistent copy of it */
};

bool table_next(struct table_walk *walk);
/* Copies the entry again. False if its flow has ended, or has been moved to where the walk goes. */
bool table_refresh(struct table_walk *walk);
/* Changes nothing if a packet has changed the entry since it was copied. */
bool table_set_state(const struct table_walk *walk, union entry_state state);
/* Ends a UDP flow, and marks a connection so that its packets draw resets. It fails like the above.
 */
bool table_kill(const struct table_walk *walk, enum table_kind kind);

/* "established", "half-open", "closing", "closed", or for UDP "active" or "unanswered". */
const char *entry_phase(const struct entry *entry);
/* Whether the flow may still need its backend. */
bool entry_is_open(const struct entry *entry, enum table_kind kind, uint32_t now);
